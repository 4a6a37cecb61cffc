"""The `siluet` command. Each command imports what is slow to load only when it runs."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import siluet
from siluet._text import printable
from siluet.cli import apply, compare, demo, diagnose, evaluate, fit, info, plot, predict, score

_COMMANDS = {
    "fit": fit,
    "predict": predict,
    "score": score,
    "compare": compare,
    "diagnose": diagnose,
    "plot": plot,
    "eval": evaluate,
    "apply": apply,
    "info": info,
    "demo": demo,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"siluet: error: {printable(message)}\nSee `{self.prog} --help`.\n")


class _WithoutPandas:
    """Arrow imports pandas if it can, just in case. That takes longer than most commands do."""

    def find_spec(self, name: str, _path: object, _target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the siluet command does without pandas", name=name)


def _shield_negative_number(argument: str) -> str:
    """argparse takes -1e3 and -inf for options, but nothing that begins with a space."""
    try:
        float(argument)
    except ValueError:
        return argument
    return f" {argument}" if argument.startswith("-") else argument


def _fail(message: str, status: int = 1) -> int:
    print(f"siluet: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="siluet", description=siluet.__doc__)
    parser.add_argument("--version", action="version", version=f"siluet {siluet.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    arguments = _parser().parse_args([*map(_shield_negative_number, words)])
    if sys.stdout is None:
        return _fail("error: standard output is closed")
    try:
        arguments.run(arguments)
        sys.stdout.flush()  # here, a full disk or a closed pipe can still be answered
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # the reader has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except MemoryError:
        return _fail("error: out of memory")
    except (ImportError, OSError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        return _fail(f"error: {error}")
    return 0


def program() -> int:
    """`main`, in a process of its own."""
    # Exiting by an exception stops the workers, and removes a file that is half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if sys.argv[1:2] != ["demo"]:
        sys.meta_path.insert(0, _WithoutPandas())
    return main()
