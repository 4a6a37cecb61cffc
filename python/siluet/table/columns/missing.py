"""How a missing value is spelled, when folded."""

_WORDS = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "\\n", "?"}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
MISSING = frozenset(_WORDS | _SPREADSHEET_ERRORS)

# These could be categories, but not beside numbers or dates.
MISSING_QUANTITY = MISSING | {"none", "nil", "missing", "nat", "-", "--", "–", "—", "."}
