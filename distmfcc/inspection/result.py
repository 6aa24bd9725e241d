"""What `distmfcc info` says, as text and as JSON."""

import json
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from distmfcc.basics.failure_kinds import FailureKind
from distmfcc.basics.wording import first_few, hours_text, plural, printable, size_text
from distmfcc.inspection.durations import Durations

_INPUTS_SHOWN, _KINDS_SHOWN, _BAR_WIDTH = 5, 10, 40


@dataclass(frozen=True)
class Info:
    store: str
    state: str
    format_version: int
    library_version: str
    clips: int
    hours: float
    frames: int
    without_frames: int
    """The clips that are too short for a frame."""
    dims: int
    dtype: str
    frame_shift: float
    """In seconds."""
    inputs: list[str]
    """A store from before 0.5.0 does not say."""
    speakers: int | None
    columns: list[str]
    preset: str
    """The nearest one."""
    differences: dict[str, dict[str, Any]]
    """From that preset: by option, its value in the `store` and in the `preset`."""
    options: dict[str, Any]
    bytes: int
    earlier_states: int
    bytes_of_earlier_states: int
    """What `distmfcc tidy` would free."""
    has_unfinished_update: bool
    durations: Durations | None
    """None if there are no clips."""
    failures: list[FailureKind]

    @property
    def failed(self) -> int:
        return sum(kind.clips for kind in self.failures)

    def as_json(self) -> str:
        """In ASCII, so that it cannot drive a terminal."""
        failures = {"failed": self.failed, "failures": [each._asdict() for each in self.failures]}
        return json.dumps(asdict(self) | failures, indent=1).replace("\x7f", "\\u007f")

    def __str__(self) -> str:
        version = f"format {self.format_version}, distmfcc {self.library_version}"
        sections = {
            "Store": [f"{self.store} ({self.state}; {version})"],
            "Clips": self._clips(),
            "Features": self._features(),
            "Audio": [self._audio()],
            "Inputs": first_few(self.inputs, len(self.inputs), _INPUTS_SHOWN, "... and {:,} more"),
            "Speakers": [f"{self.speakers:,}"] if self.speakers else [],
            "Columns": [", ".join(self.columns)] if self.columns else [],
            "Size": self._size(),
            "Update": ["unfinished. If its job has stopped, run the same command again"]
            * self.has_unfinished_update,
            "Durations": _histogram(self.durations) if self.durations else [],
            "Failures": self._failures(),
        }
        return "\n".join(
            f"{'' if number else f'{name}:':<11}{printable(line)}".rstrip()
            for name, lines in sections.items()
            for number, line in enumerate(lines)
        )

    def _clips(self) -> list[str]:
        lines = [f"{self.clips:,}, with {hours_text(self.hours)} hours in {self.frames:,} frames"]
        return lines + [f"{self.without_frames:,} too short for a frame"] * bool(
            self.without_frames
        )

    def _features(self) -> list[str]:
        shape = f"{self.dims} dims of {self.dtype}, every {self.frame_shift * 1000:.4g} ms"
        return [shape, f"preset {self.preset}{', but with' * bool(self.differences)}"] + [
            f"  {option}: {_as_typed(values['store'])} (not {_as_typed(values['preset'])})"
            for option, values in self.differences.items()
        ]

    def _audio(self) -> str:
        audio = self.options["audio"]
        channel, speeds = audio["channel"], audio["speeds"]
        channels = {"mix": "channels mixed", "each": "each channel"}.get(channel)
        text = f"{audio['sample_rate']:,} Hz, {channels or f'channel {channel}'}"
        return text if speeds == [1] else f"{text}, at speeds {', '.join(map(str, speeds))}"

    def _size(self) -> list[str]:
        earlier = (
            f"{size_text(self.bytes_of_earlier_states)} of it in "
            f"{plural(self.earlier_states, 'earlier state')}, which `distmfcc tidy` deletes"
        )
        return [size_text(self.bytes)] + [earlier] * bool(self.earlier_states)

    def _failures(self) -> list[str]:
        lines = [f"{self.failed:,}"]
        for kind in self.failures[:_KINDS_SHOWN]:
            lines.append(f"{kind.clips:,} like {kind.example_id}: {kind.example_reason}")
        if rest := self.failures[_KINDS_SHOWN:]:
            lines.append(f"... and {sum(kind.clips for kind in rest):,} more; --json has each kind")
        return lines


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _histogram(durations: Durations) -> list[str]:
    figures = {name: getattr(durations, name) for name in ("shortest", "median", "mean", "longest")}
    lines = [", ".join(f"{name} {seconds:,.2f} s" for name, seconds in figures.items())]
    edges, most = [f"{edge:,.10g}" for edge in durations.edges], max(durations.counts)
    width = max(map(len, edges))
    for (low, high), count in zip(pairwise(edges), durations.counts, strict=True):
        bar = "#" * -(-count * _BAR_WIDTH // most)
        lines.append(f"{low:>{width}} to {high:>{width}} s  {count:>{len(f'{most:,}')},} {bar}")
    return lines
