"""Show the version, the instruction set and the number of threads."""

from argparse import Namespace

import siluet


def run(_arguments: Namespace) -> None:
    target, threads = siluet.get_target(), siluet.get_num_threads()
    print(f"version: {siluet.__version__}\ntarget: {target}\nthreads: {threads}")
