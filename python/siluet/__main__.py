import sys

from siluet.cli import program

sys.exit(program())
