"""A decoder in a process of its own, which fills a buffer that it shares with the worker.

A file that crashes or hangs a library then costs only that process. Threads would also spend most
of their time handing over the GIL: on short MP3 files, sixteen cores then do the work of four.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.file import nameless_file
from distmfcc.basics.stages import Stage, StageClock
from distmfcc.errors import ClipError, DistmfccError, RunError
from distmfcc.processes.forks import DECODERS, EXIT_SECONDS, Fork, Lost
from distmfcc.routes.decoder import Filled, Lot, Steps
from distmfcc.routes.decoder_child import Compute, Stepper, Surprise, Wanted, mapped, shared_size
from distmfcc.routes.encoders import Encoded
from distmfcc.routes.setting import Setting
from distmfcc.sources.fetch import read_range


class DecoderProcess:
    """It has `Decoder`'s steps, for one thread at a time."""

    def __init__(self, setting: Setting, pin: Callable[[NDArray[np.uint8]], None]) -> None:
        self._sizing = setting.sizing()
        self.batch_bytes = self._sizing.capacity.size
        self.is_new, self.is_open = True, True
        with _starting(), nameless_file(in_memory=True) as memory:
            memory.truncate(shared_size(self._sizing))
            self.pulse, self._buffer = mapped(memory.fileno())
            pin(self._buffer)
            self._fork = Fork(DECODERS, memory.fileno(), setting.hang_seconds)

    def steps(self, lot: Lot, clock: StageClock, check: Callable[[], None]) -> Steps:
        """Raises Lost, and `pulse` then says where. Unless drawn to the end, it is closed."""
        try:
            if self.is_new:
                with _starting(), clock.timing("decode"):
                    self._fork.begin(partial(Stepper, self._sizing), check)
                self.is_new = False
            step = self._ask(lot, "decode", clock, check)
            while step is not None:
                if isinstance(step, Filled) and isinstance(step.data, int):
                    step = step._replace(data=self._buffer[: step.data])
                yield step
                check()
                step = self._ask(None, "decode", clock, check)
        except BaseException:
            self.close()
            raise

    def compute(self, wanted: Compute, clock: StageClock, check: Callable[[], None]) -> Encoded:
        """On the CPU, while `steps` stands at a batch. Raises Lost."""
        encoded: Encoded = self._ask(wanted, "features", clock, check)
        return encoded

    def hang_up(self) -> None:
        self._fork.hang_up()

    def close(self, wait_seconds: float = EXIT_SECONDS) -> None:
        self.is_open = False
        self._fork.close(wait_seconds)

    def _ask(
        self, message: object, stage: Stage, clock: StageClock, check: Callable[[], None]
    ) -> Any:
        downloading = 0.0
        with clock.timing(stage):
            while isinstance(answer := self._fork.ask(message, check, self._beats), Wanted):
                check()
                started = time.perf_counter()
                try:
                    message = read_range(*answer)
                except ClipError as error:
                    message = error
                downloading += time.perf_counter() - started
        step, reading = answer
        clock.move(max(reading, downloading), stage, "read")
        if isinstance(step, DistmfccError):
            raise step
        if isinstance(step, Surprise):
            if step.is_lack_of_memory:
                raise Lost("ran out of memory", is_from_outside=True)
            raise Lost(f"crashed ({step.what})")
        return step

    def _beats(self) -> int:
        return self.pulse.beats


class CannotStart(RunError):
    pass


def cannot_start(cause: object) -> CannotStart:
    return CannotStart(
        f"The processes that decode audio cannot start: {cause}. Check the installation with "
        "`distmfcc doctor`, and the limits on memory, processes and open files; then run the same "
        "job again."
    )


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_start(error.strerror or error) from error
