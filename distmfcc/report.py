"""What a run tells its user: progress on the way, and a report at the end."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from distmfcc.basics.profiling import Profile
from distmfcc.basics.wording import describe_counts, first_few, hours_text, plural, printable
from distmfcc.remote import Url

_CLIPS_SHOWN = 5


@dataclass(frozen=True)
class Progress:
    """A snapshot. The length of a corpus is known only once it is decoded, so it is estimated."""

    total_clips: int
    clips: int = 0
    """Dealt with so far, failed ones included."""
    failed: int = 0
    hours: float = 0.0
    """Of audio stored so far."""
    fraction: float = 0.0
    """Of the input's bytes."""
    times_real_time: float = 0.0
    """Seconds of audio per second, since the workers became ready."""
    seconds_left: float | None = None

    @property
    def total_hours(self) -> float | None:
        return self.hours / self.fraction if self.fraction else None

    def __str__(self) -> str:
        if self.total_hours is None:
            return f"0 of {plural(self.total_clips, 'clip')}"
        about = "about " if self.fraction < 1 else ""
        parts = [f"{hours_text(self.hours)} of {about}{hours_text(self.total_hours)} hours"]
        if self.seconds_left is not None:
            left = timedelta(seconds=round(self.seconds_left))
            parts += [f"{self.times_real_time:,.0f}x real time", f"{left} left"]
        return ", ".join(parts + [f"{self.failed:,} failed"] * bool(self.failed))


@dataclass(frozen=True)
class Changes:
    """What a run did to a store that was finished before, in clips."""

    added: int
    redone: int
    pruned: int
    gone: list[str]
    """The ids of those that stay, though their source has gone."""
    damaged: list[str]
    """The ids of those that a repair could not redo."""
    mended_index: bool

    def counts(self) -> str:
        counts = {"added": self.added, "redone": self.redone, "pruned": self.pruned}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    def notes(self) -> list[str]:
        lines = []
        if self.gone:
            lines.append(f"Source gone, features kept until --prune: {len(self.gone):,}")
            lines += _some_of(self.gone, len(self.gone), "report.changes.gone")
        if self.damaged:
            lines.append(
                f"Still damaged: {len(self.damaged):,}. Run --repair with their own input in "
                "place, or --prune if their source has gone"
            )
            lines += _some_of(self.damaged, len(self.damaged), "distmfcc verify STORE")
        if self.mended_index:
            lines.append(
                "The index was damaged. What it had lost of this input's clips is back, unless "
                "their source has gone. If the store has other inputs, run their jobs too"
            )
        if self.redone or self.pruned:
            lines.append("Old rows stay for open readers, until `distmfcc tidy STORE`")
        return lines


@dataclass(frozen=True)
class Report:
    """A finished, readable store."""

    output: Path | Url
    clips: int
    """Stored, by this run or an earlier one."""
    hours: float
    failures: Mapping[str, str]
    """Of this job's input."""
    allow_failures: int
    passed_over: Counter[str]
    """Files that are not audio, by kind."""
    seconds: float
    """From submitting the job to finishing the store."""
    device: str | None = None
    """`gpu` or `cpu`; None if there was nothing to compute."""
    hours_computed: float = 0.0
    """By this run."""
    tasks_by_worker: Counter[str] = field(default_factory=Counter)
    decoded_on: Counter[str] = field(default_factory=Counter)
    """The clips that this run stored, by where they were decoded: `gpu` or `cpu`."""
    profile: Profile | None = None
    without_frames: int = 0
    """The stored clips that are too short for a frame."""
    refreshed_statistics: bool = False
    changes: Changes | None = None
    """None if this job made the store."""
    is_relabelled: bool = False
    """Whether the clips are the same as before, but their text, speakers or columns are not."""
    without_text: int = 0
    """If the store has a column `text`, the clips whose text is empty."""
    unread_manifest: str | None = None
    """One that lies with the audio of a folder, and may have been meant instead."""

    @property
    def ok(self) -> bool:
        """Whether no more clips failed than the job allows, and none is known to be damaged."""
        return self._has_few_failures and not (self.changes and self.changes.damaged)

    @property
    def _has_few_failures(self) -> bool:
        return len(self.failures) <= self.allow_failures

    @property
    def times_real_time(self) -> float:
        return self.hours_computed * 3600 / self.seconds

    def __str__(self) -> str:
        content = f"{plural(self.clips, 'clip')}, {hours_text(self.hours)} hours"
        took = f"in {self.seconds:,.1f} s"
        if self.device:
            took += f" on the {self.device.upper()}: {self.times_real_time:,.0f}x real time"
        if self.changes is None:
            lines = [f"Stored {content}, {took}"]
        elif self.changes.counts():
            lines = [f"Updated: {self.changes.counts()}, {took}", f"The store has {content}"]
        elif self.is_relabelled:
            lines = [f"Updated: text and other columns, {took}", f"The store has {content}"]
        else:
            to_do = "No new clips" if self.refreshed_statistics or self.profile else "Nothing to do"
            lines = [f"{to_do}: the store is finished, with {content}"]
        if self.decoded_on:
            on_gpu, on_cpu = self.decoded_on["gpu"], self.decoded_on["cpu"]
            lines.append(f"Decoded: {on_gpu:,} on the GPU, {on_cpu:,} on the CPU")
        if self.refreshed_statistics:
            lines.append("Statistics: gathered anew")
        if self.without_frames:
            lines.append(f"Too short for a frame, and stored with none: {self.without_frames:,}")
        if self.without_text:
            lines.append(f"Stored with an empty text: {self.without_text:,}")
        if self.passed_over:
            count = self.passed_over.total()
            lines.append(f"Passed over: {count:,} ({describe_counts(self.passed_over)})")
        if self.unread_manifest:
            lines.append(f"Note: {unread_note(self.unread_manifest)}")
        lines += self.changes.notes() if self.changes else []
        lines.append(f"Failures: {len(self.failures):,}")
        if self.failures:
            verdict = "within" if self._has_few_failures else "over"
            lines[-1] += f" ({verdict} allow_failures: {self.allow_failures:,})"
            failures = map(": ".join, self.failures.items())
            lines += _some_of(failures, len(self.failures), "distmfcc.open(STORE).failures")
        return "\n".join(map(printable, [*lines, f"Store: {self.output}"]))


def unread_note(manifest: str) -> str:
    return (
        "a folder gives all its audio files, with no text or speakers. For those, give a manifest "
        f"as the input, such as {manifest}"
    )


def _some_of(items: Iterable[str], count: int, full_list: str) -> list[str]:
    rest = f"... {full_list} lists them all"
    return [f"  {line}" for line in first_few(items, count, _CLIPS_SHOWN, rest)]
