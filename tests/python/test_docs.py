import re

import pytest

import siluet
from siluet._catalog import ACTIVATIONS, FUNCTIONS
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    text, names = page.read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    for link in re.findall(r"\]\((?!https:|#)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_every_activation_has_its_functions_and_its_documented_error():
    assert all(hasattr(siluet, name) and hasattr(siluet, f"{name}_backward") for name in FUNCTIONS)
    table = (ROOT / "docs/accuracy.md").read_text()
    assert all(re.search(rf"^\| `{name}\b", table, re.MULTILINE) for name in ACTIVATIONS)
