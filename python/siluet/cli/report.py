"""A self-contained page: findings, a plot, a table and notes."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from siluet._files import replacing
from siluet._text import printable
from siluet.cli import figures


class Page(NamedTuple):
    title: str
    findings: list[str]
    table: tuple[list[str], list[list[str]]]  # the header and the rows
    words: int  # how many of the first columns hold words, not numbers
    notes: list[str]


def _data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(figures.render(figure, 'svg')).decode()}"


def write(path: Path, page: Page, draw: Callable[[figures.Shape], Figure]) -> None:
    if figures.is_image(path):
        figures.save(draw(figures.WIDE), path)
        return
    loader = jinja2.PackageLoader("siluet.cli", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, finalize=printable)
    wide, narrow = _data_url(draw(figures.WIDE)), _data_url(draw(figures.NARROW))
    html = templates.get_template("report.html").render(page=page, wide=wide, narrow=narrow)
    with replacing(path) as file:
        file.write(html.encode())
