"""Numbers, lists and users' text, as messages show them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

_KINDS_SHOWN = 5
_LINE_SECONDS = 10.0


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spells out control characters, so that a file's name cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def hours_text(hours: float) -> str:
    return f"{hours:,.1f}" if hours >= 1 else f"{hours:.2g}"


def size_text(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**power:,.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def first_few(items: Iterable[str], count: int, most: int, rest: str) -> list[str]:
    """Of `count` items. If some are left out, `rest` follows, formatted with their number."""
    return [*islice(items, most), *[rest.format(count - most)] * (count > most)]


def describe_counts(counts: Counter[str]) -> str:
    parts = (f"{count:,} {kind}" for kind, count in counts.most_common())
    return ", ".join(first_few(parts, len(counts), _KINDS_SHOWN, "..."))


def seldom(say: Callable[[str], None], at_once: bool = False) -> Callable[[str], None]:
    """For progress: it passes on a line every ten seconds, and drops the others."""
    next_line_at = time.monotonic() + (0 if at_once else _LINE_SECONDS / 5)

    def say_if_due(text: str) -> None:
        nonlocal next_line_at
        if time.monotonic() >= next_line_at:
            say(text)
            next_line_at = time.monotonic() + _LINE_SECONDS

    return say_if_due
