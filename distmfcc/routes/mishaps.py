"""Decides whether a file is to blame for a lost decoder, or the run must stop."""

import threading
from collections.abc import Callable

from distmfcc.errors import RunError
from distmfcc.processes.forks import Lost
from distmfcc.routes.decoder import Lot

_MOST_CRASHES = 200  # in a row. Each costs milliseconds, and a folder may hold many bad files
_MOST_HANGS = 8


def reason_for_loss(lost: Lost, is_command: bool) -> str:
    if lost.is_hang and is_command:
        return f"its command or decoder {lost}. Try it in a shell, or raise cluster.hang_seconds"
    if lost.is_hang:
        return f"its decoder {lost}. Copy it again, or raise cluster.hang_seconds"
    return f"its decoder {lost}. Copy it again, or convert it to FLAC"


class Streak:
    """The decoders that a worker has lost since one of them last gave a batch."""

    def __init__(self, allow_failures: int) -> None:
        self._allow_failures = allow_failures
        self._lock = threading.Lock()
        self._losses = self._hangs = 0
        self._witness: Lot | None = None

    def end(self, witness: Lot) -> None:
        """`witness` is an entry that has just been decoded."""
        with self._lock:
            self._losses, self._hangs, self._witness = 0, 0, witness

    def add(self, lost: Lost, clip_id: str, decodes: Callable[[Lot], bool]) -> None:
        """Raises RunError if it is long, unless a file that was good before still `decodes`."""
        with self._lock:
            self._losses, self._hangs = self._losses + 1, self._hangs + lost.is_hang
            is_short = self._losses < _MOST_CRASHES and self._hangs < _MOST_HANGS
            if is_short or self._losses <= self._allow_failures:
                return
            losses, witness = self._losses, self._witness
        if not (witness and decodes(witness)):
            needs = "that the input can be read" if lost.is_hang else "`distmfcc doctor`"
            raise RunError(
                f"{losses} decoders in a row were lost, and none decoded anything. The last {lost}"
                f", at {clip_id}. Check {needs}, or raise allow_failures if these files are to "
                "blame; then run the same job again to go on from here."
            )
        self.end(witness)
