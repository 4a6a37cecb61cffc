"""The options that ask for an output, and its check before the work that would fill it."""

from argparse import Action, ArgumentParser, Namespace
from pathlib import Path

from siluet._files import check_writable


class Once(Action):
    """argparse would keep the last of several values, and lose the others without a word."""

    def __call__(
        self, parser: ArgumentParser, arguments: Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(arguments, self.dest) is not None:
            parser.error(f"{flag} may be given only once")
        setattr(arguments, self.dest, value)


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def add_report_argument(parser: ArgumentParser) -> None:
    text = "write an HTML page with plots; to a .png or .svg file, the plots alone"
    parser.add_argument("--report", "--html", "-o", type=Path, metavar="OUT.html", help=text)


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    for source in inputs:
        if source and source.exists() and output.exists() and output.samefile(source):
            raise ValueError(f"cannot write {output}: it is the input {source}")
    check_writable(output)
