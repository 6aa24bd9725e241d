"""What a route, and a decoder in another process, know of the job."""

import threading
from dataclasses import dataclass, replace

from distmfcc.dsp.framing import Count
from distmfcc.dsp.recipe import Recipe
from distmfcc.dsp.resampling import rate_at_speed
from distmfcc.engines.base import Capacity, work_of
from distmfcc.engines.helpers import Helpers
from distmfcc.errors import RunCancelled
from distmfcc.options import AudioOptions
from distmfcc.routes.read_watch import ReadWatch


@dataclass(frozen=True)
class Sizing:
    audio: AudioOptions
    recipe: Recipe
    capacity: Capacity
    files_at_a_time: int
    """That one thread may hold open."""

    def work_of(self, samples: Count, rate: Count) -> Count:
        """Of one channel at all speeds."""
        total = samples * 0
        for speed in self.audio.speeds:
            total += work_of(self.recipe, samples, rate_at_speed(rate, speed))
        return total


@dataclass(frozen=True)
class Setting(Sizing):
    helpers: Helpers
    stopping: threading.Event
    hang_seconds: float
    allow_failures: int
    reads: ReadWatch
    dtype: str
    """Of the store."""

    def check_not_stopping(self) -> None:
        if self.stopping.is_set():
            raise RunCancelled("The worker was told to stop.")

    def sizing(self) -> Sizing:
        """The part that can be pickled, as it is now."""
        return Sizing(self.audio, self.recipe, replace(self.capacity), self.files_at_a_time)
