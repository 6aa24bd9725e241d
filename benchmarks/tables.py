"""Prints results as the manual shows them."""

from collections.abc import Iterable, Sequence

from benchmarks.corpus import CORES
from distmfcc.engines.gpu.detect import Driver


def describe_machine(driver: Driver) -> None:
    print(f"\n{CORES} cores, {', '.join(gpu.name for gpu in driver.gpus) or 'no GPU'}\n")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row as soon as it is known."""
    print(f"| {' | '.join(heading)} |\n" + "| --- " * len(heading) + "|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print(flush=True)


def duration(seconds: float) -> str:
    if seconds >= 0.095:
        return f"{seconds:,.{2 if seconds < 9.95 else 1}f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"
