"""A self-contained page: findings, a plot, a table and notes."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from siluet._files import replacing
from siluet.cli.figures import render
from siluet.cli.text import printable


def write(
    path: Path,
    title: str,
    findings: Sequence[str],
    figure: Any,
    table: Any,
    notes: Sequence[str] = (),
) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("siluet.cli", "."), autoescape=True, finalize=printable
    )
    plot = base64.b64encode(render(figure, "svg")).decode()
    page = pages.get_template("report.html").render(
        title=title, findings=findings, plot=plot, table=table, notes=notes
    )
    with replacing(path) as file:
        file.write(page.encode())
