"""Groups clips that have failed for the same reason."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

_PARTICULARS = re.compile(
    r"""(?P<TEXT> (?<!\w) b? (?: '(?:[^'\\]|\\.){0,300}' | "[^"]{0,300}" ) )
    | (?P<PATH> (?<![^\s(]) (?:
        (?: (?:\w+://|\.{0,2}/) [^:]{0,300}? | [^\s(]{1,300} )  # only a full path may have spaces
            \.[a-zA-Z]\w{1,6} (?![\w/]|\.\w)
        | (?:\w+://|\.{0,2}/) \S* [^\s.,:)]  # with no extension
    ) )
    | (?P<N> (?<!\w) (?<!HTTP\ ) (?: 0x[\da-fA-F]+ | -?\d+(?:[.,]\d+)* ) (?!\w) )
    """,
    re.VERBOSE,
)


class FailureKind(NamedTuple):
    """Failures whose reasons differ only in their paths, quotations and numbers."""

    cause: str
    clips: int
    example_id: str
    example_reason: str


def kinds_of(failures: Iterable[tuple[str, str]]) -> list[FailureKind]:
    """Of pairs of an id and a reason. The commonest comes first."""
    cause_of = cache(_cause)
    counts: Counter[str] = Counter()
    examples: dict[str, tuple[str, str]] = {}
    for failure in failures:
        counts[cause := cause_of(failure[1])] += 1
        examples.setdefault(cause, failure)
    return [FailureKind(cause, count, *examples[cause]) for cause, count in counts.most_common()]


def _cause(reason: str) -> str:
    return _PARTICULARS.sub(lambda found: str(found.lastgroup), reason).partition(". ")[0]
