"""Where a run's time went."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from distmfcc.basics.stages import STAGES, Stage

_MEANINGS = {
    "start-up": "listing the input and starting the workers",
    "read": "the input's storage, or too few cores to copy from it",
    "decode": "decoding, and on a GPU the upload",
    "features": "computing the features, and on a GPU the download",
    "write": "the output's storage",
    "finish": "writing the index and stopping the workers",
}


@dataclass(frozen=True)
class Effort:
    """What some tasks took."""

    decoded_on: Counter[str] = field(default_factory=Counter)
    """Stored clips, by `gpu` and `cpu`."""
    thread_seconds: Mapping[Stage, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0))

    def __add__(self, other: "Effort") -> "Effort":
        seconds = {name: self.thread_seconds[name] + other.thread_seconds[name] for name in STAGES}
        return Effort(self.decoded_on + other.decoded_on, seconds)


@dataclass(frozen=True)
class Profile:
    seconds: Mapping[str, float]
    """The run's time, by stage."""

    @classmethod
    def of(cls, start_up: float, running: float, finish: float, effort: Effort) -> "Profile":
        """The stages overlap, so `running` is divided as the threads' time was."""
        busy = sum(effort.thread_seconds.values()) or 1
        stages = {str(name): running * effort.thread_seconds[name] / busy for name in STAGES}
        return cls({"start-up": start_up, **stages, "finish": finish})

    @property
    def bottleneck(self) -> str:
        return max(self.seconds, key=self.seconds.__getitem__)

    def __str__(self) -> str:
        total = sum(self.seconds.values())
        lines = [
            f"  {name:<9}{seconds:>9,.2f} s{seconds / total:>6.0%}"
            for name, seconds in self.seconds.items()
        ]
        verdict = f"Bottleneck: {self.bottleneck} ({_MEANINGS[self.bottleneck]})"
        return "\n".join(["Where the time went:", *lines, verdict])
