"""The `siluet` command."""

import argparse
import sys
from collections.abc import Sequence

import siluet
from siluet.cli import apply, demo, evaluate, info


def _shield_negative_number(argument: str) -> str:
    """argparse takes -1e3 and -inf for options, but nothing that begins with a space."""
    try:
        float(argument)
    except ValueError:
        return argument
    return f" {argument}" if argument.startswith("-") else argument


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="siluet", description=siluet.__doc__)
    parser.add_argument("--version", action="version", version=f"siluet {siluet.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module in (("eval", evaluate), ("apply", apply), ("info", info), ("demo", demo)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)

    words = sys.argv[1:] if argv is None else argv
    arguments = parser.parse_args([_shield_negative_number(word) for word in words])
    try:
        arguments.run(arguments)
    except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        print(f"siluet: error: {error}", file=sys.stderr)
        return 1
    return 0
