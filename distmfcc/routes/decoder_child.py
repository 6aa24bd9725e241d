"""What runs in a decoder's process, and the memory that it shares with the worker."""

import mmap
import os
import traceback
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips
from distmfcc.basics.stages import StageClock
from distmfcc.engines.base import Engine
from distmfcc.errors import ClipError, DistmfccError, as_user_error
from distmfcc.routes.decoder import Decoder, Filled, Step
from distmfcc.routes.encoders import Encoded, Encoder
from distmfcc.routes.pulse import Pulse
from distmfcc.routes.setting import Sizing


class Wanted(NamedTuple):
    """A range of an object. The worker reads it, as it has the credentials and connections."""

    url: str
    offset: int
    size: int


class Compute(NamedTuple):
    """Asks for the features of the batch that was handed over last."""

    size: int
    clips: Clips
    dtype: str


class Surprise(NamedTuple):
    """An exception that no decoder should raise."""

    what: str
    is_lack_of_memory: bool


def shared_size(sizing: Sizing) -> int:
    return mmap.ALLOCATIONGRANULARITY + sizing.capacity.size


def mapped(descriptor: int) -> tuple[Pulse, NDArray[np.uint8]]:
    """The pulse, and the buffer for batches."""
    page = mmap.ALLOCATIONGRANULARITY
    buffer = np.frombuffer(mmap.mmap(descriptor, 0, offset=page), np.uint8)
    return Pulse(mmap.mmap(descriptor, page)), buffer


class Stepper:
    """Answers a lot, and then each None, with a step and the seconds of it that went on reading.

    Data that lies in the buffer travels as its length. `Compute` may come between two steps.
    """

    def __init__(self, sizing: Sizing, pipe: Connection, memory: int) -> None:
        self._recipe, self._pipe = sizing.recipe, pipe
        self._pulse, self._buffer = mapped(memory)
        self._decoder = Decoder(sizing, self._buffer, self._pulse, self._read_range)

    def __call__(self) -> None:
        steps: Iterator[Step] = iter(())
        clock = StageClock()
        while True:
            work: Callable[[], object]
            if isinstance(message := self._pipe.recv(), Compute):
                work = partial(self._compute, message)
            else:
                steps = self._decoder.steps(message, clock) if message else steps
                work = partial(next, steps, None)
            clock.seconds["read"] = 0.0
            self._pipe.send((self._answer(work), clock.seconds["read"]))

    @cached_property
    def _engine(self) -> Engine:
        from distmfcc.engines.cpu import CpuEngine

        return CpuEngine(self._recipe)

    def _compute(self, wanted: Compute) -> Encoded:
        encoder = Encoder(self._engine, self._recipe, wanted.dtype)
        return encoder.compute(self._buffer[: wanted.size], wanted.clips)

    def _answer(self, work: Callable[[], object]) -> object:
        try:
            step: Any = work()
        except (DistmfccError, ImportError) as error:
            return as_user_error(error)
        except Exception as error:
            # Its text is left out, since it might quote a command or a link.
            place = traceback.extract_tb(error.__traceback__)[-1]
            what = f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}"
            return Surprise(what, isinstance(error, MemoryError))
        if isinstance(step, Filled):
            self._pulse.rest()
            if np.may_share_memory(step.data, self._buffer):
                return step._replace(data=len(step.data))  # type: ignore[arg-type]
        return step

    def _read_range(self, url: str, offset: int, size: int) -> bytes:
        self._pipe.send(Wanted(url, offset, size))
        content: bytes | ClipError = self._pipe.recv()
        if isinstance(content, ClipError):
            raise content
        return content
