"""What a check of a store found."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from distmfcc.basics.wording import first_few, plural, printable
from distmfcc.store import StorePath

_SHOWN = 10


@dataclass
class Verification:
    store: StorePath
    sample: int = 0
    """How many clips were to be recomputed."""
    clips: int = 0
    damaged: dict[str, str] = field(default_factory=dict)
    """The cause, by id, in the store's order. A clip whose id is lost is `(clip POSITION)`."""
    faults: list[str] = field(default_factory=list)
    """What is wrong with the index or the metadata."""
    recomputed: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    """The clips that were drawn and could not be compared, by reason."""
    can_be_repaired: bool = True
    is_noted: bool = True
    """False if clips differ from their sources, and the store could not be told."""

    @property
    def is_damaged(self) -> bool:
        return bool(self.damaged or self.faults)

    @property
    def ok(self) -> bool:
        """Nothing is damaged, and if a sample was asked for, at least one clip was recomputed."""
        return not self.is_damaged and bool(self.recomputed or not self.sample)

    def as_json(self) -> str:
        return json.dumps({"ok": self.ok} | vars(self) | {"store": str(self.store)}, indent=1)

    def __str__(self) -> str:
        lines = [self._verdict()]
        lines += _some(map(": ".join, self.damaged.items()), len(self.damaged))
        if self.faults:
            lines += ["In its index and metadata:", *_some(self.faults, len(self.faults))]
        if self.sample:
            lines.append(
                f"Recomputed {plural(self.recomputed, 'clip')} of {self.sample:,} asked for."
            )
        for reason, count in self.passed_over.most_common():
            lines.append(f"  Passed over {plural(count, 'clip')}: {reason}")
        if not self.can_be_repaired:
            lines.append(
                "--repair cannot mend metadata, or an index that makes no sense. Restore those "
                "files from a copy, or make the store again with `distmfcc submit JOB --overwrite`."
            )
        elif self.is_damaged:
            mends = " and mends the index" * bool(self.faults)
            lines.append(f"`distmfcc submit JOB --repair` redoes the damaged clips{mends}.")
        if not self.is_noted:
            lines.append(
                "It will not know of those that differ from their sources, since the store is "
                "not writable. Run this again where it is."
            )
        return "\n".join(map(printable, lines))

    def _verdict(self) -> str:
        clips = plural(self.clips, "clip")
        if self.damaged:
            return f"{self.store} is damaged: {len(self.damaged):,} of {clips}."
        if self.faults:
            return f"{self.store} is damaged."
        if self.ok:
            return f"{self.store} is sound: {clips}."
        return f"{self.store} has sound checksums for {clips}, but none could be recomputed."


def _some(items: Iterable[str], count: int) -> list[str]:
    rest = "and {:,} more, which --json lists"
    return [f"  {line}" for line in first_few(items, count, _SHOWN, rest)]
