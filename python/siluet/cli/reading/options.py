"""What the user may say about a file, in place of detection."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import dataclass, fields


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text) != 1 or text in '"\r\n':
        raise ArgumentTypeError("give one character, 'tab' or 'space'")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"unknown encoding {name!r}") from None
    return codecs.lookup(name).name


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    na: list[str] | None = None

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        group = parser.add_argument_group("reading the table (each is detected by default)")
        add = group.add_argument
        add("--encoding", type=_encoding, help="such as utf-8, cp1252 or shift_jis")
        add(
            "--separator", "--sep", "--delimiter", type=_separator, help="a character, tab or space"
        )
        add("--header", action=BooleanOptionalAction, help="whether the first row has the names")
        add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
        add("--date-order", choices=["dmy", "mdy"], help="for dates such as 01/02/2024")
        add(
            "--na",
            "--missing",
            action="append",
            metavar="MARK",
            help="a missing value, in place of NA, ?, #N/A and the like; may be repeated",
        )

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> "ReadOptions":
        return cls(**{field.name: getattr(arguments, field.name) for field in fields(cls)})
