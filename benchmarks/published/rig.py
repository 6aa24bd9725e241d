"""What the experiments share: their sizes, their input, and a table of times."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.signal
from numpy.typing import NDArray

from benchmarks.published.staged import Staged
from distmfcc.engines.base import Capacity
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.streams import GpuEngine
from tests import oracle
from tests.bench import recipe_of
from tests.support import RATE

if TYPE_CHECKING:
    from benchmarks.published.card import TimedCard

_BATCH_BYTES = 1 << 30
_DIFFERENT_CLIPS = 61  # a prime, so that no stream or block meets the same clip twice running


@dataclass
class Rig:
    card: "TimedCard"
    fft_sizes: tuple[int, ...] = (256, 512, 1024, 2048)
    fft_points: int = 1 << 25
    """In a batch of transforms, which is then far larger than the L2 cache."""
    clip_samples: int = 4 * RATE
    clips: int = 800
    """In a batch, and the one of `clip_counts` that the published figure is for."""
    clip_counts: tuple[int, ...] = (80, 200, 400, 800, 1600)
    seconds: float = 32
    """The one of `recording_seconds` that the published figure is for."""
    recording_seconds: tuple[float, ...] = (16, 32, 64, 128)
    streams: int = 8

    def __post_init__(self) -> None:
        self.recipe, self.random = recipe_of({}), np.random.default_rng(0)
        self.clip_frames = self.recipe.framing.count(self.clip_samples)

    @cached_property
    def staged(self) -> Staged:
        return Staged(self.card, self.recipe)

    @cached_property
    def engine(self) -> GpuEngine:
        return GpuEngine(self.card, self.recipe, Capacity(_BATCH_BYTES), streams=1)

    def lane(self) -> Lane:
        return Lane.on(self.card, _BATCH_BYTES)


Noise = tuple[NDArray[np.int16], NDArray[np.float64]]


def noise(clips: int, samples: int) -> Noise:
    """Clips whose spectrum falls as that of speech does, and their features in float64."""
    different, features = _different_clips(min(clips, _DIFFERENT_CLIPS), samples)
    chosen = np.arange(clips) % len(different)
    return different[chosen], features[chosen]


@cache
def _different_clips(count: int, samples: int) -> Noise:
    white = np.random.default_rng(0).normal(0, 1000, (count, samples))
    clips = scipy.signal.lfilter([1], [1, -0.9], white).astype(np.int16)
    return clips, np.array([oracle.features(clip, RATE) for clip in clips])


def check_features(actual: NDArray[Any], expected: NDArray[np.float64]) -> None:
    """`actual` may be bytes."""
    oracle.assert_close(actual.view(np.float32).reshape(expected.shape), expected)


class Table:
    """Times by variant and size. A variant that fails its check has none, and stops no other."""

    def __init__(self, title: str, unit: str) -> None:
        self._title, self._unit = title, unit
        self._rows: dict[str, dict[str, float]] = {}
        self.has_failures = False

    def measure(self, row: str, column: str, seconds: Callable[..., float], *given: Any) -> None:
        cells = self._rows.setdefault(row, {})
        try:
            cells[column] = seconds(*given)
        except Exception as error:
            error.add_note(f"In: {row}; {column}")
            traceback.print_exc()
            cells[column], self.has_failures = math.nan, True

    def gain(self, row: str, over: str, column: str | None = None) -> str:
        """How many times as fast one row is as another: in one column, or from least to most."""
        columns = [column] if column else list(self._rows[row])
        gains = np.array([self._rows[over][each] / self._rows[row][each] for each in columns])
        return " to ".join(dict.fromkeys(f"{each:,.2f}x" for each in (gains.min(), gains.max())))

    def __str__(self) -> str:
        scale, digits = {"ms": (1e3, 2), "us": (1e6, 0)}[self._unit]
        first = next(iter(self._rows))
        rows = [[f"Time in {self._unit} (speed against the first row)", *self._rows[first]]]
        for row, cells in self._rows.items():
            texts = [
                f"{seconds * scale:,.{digits}f} ({self.gain(row, first, at)})"
                for at, seconds in cells.items()
            ]
            rows.append([row, *("failed" if text.startswith("nan") else text for text in texts)])
        return f"{self._title}\n\n{markdown(rows)}"


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


Result = tuple[list[Table], str]
"""An experiment's tables, and its figure to set beside the published one."""
