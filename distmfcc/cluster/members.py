"""What a run knows of each worker, and of each task that is not done yet."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from distmfcc.planning.resources import Abilities
from distmfcc.planning.tasks import Task

if TYPE_CHECKING:
    from distmfcc.cluster.calls import Call
    from distmfcc.cluster.on_worker import Survey
    from distmfcc.cluster.registry import Presence
    from distmfcc.errors import DistmfccError

SILENT_SECONDS = 10.0
"""With no heartbeat for so long, a worker is not counted on. It is again when it speaks."""
_HEARTBEATS_PER_SECOND = 200  # Dask slows them down to this


class Stage(Enum):
    NEW = auto()
    SURVEYING = auto()
    SURVEYED = auto()
    SETTING_UP = auto()
    READY = auto()
    LOST = auto()
    """A call has failed. If it stays on the roll, it starts again."""
    RESTARTING = auto()
    OUT = auto()


@dataclass(eq=False)
class Seat:
    """A nanny, which lasts while its workers come and go, or a worker without one."""

    ids: list[str] = field(default_factory=list)
    """Of the processes that have had it."""
    losses: int = 0
    """Since it last finished a task."""
    breaks: int = 0
    tasks_since_break: int = 0
    verdict: "DistmfccError | None" = None
    """Why it is left out."""


@dataclass(eq=False)
class Member:
    """A worker's process."""

    presence: "Presence"
    seat: Seat
    host: str
    stage: Stage = Stage.NEW
    since: float = field(default_factory=time.monotonic)
    is_silent: bool = False
    call: "Call | None" = None
    """The one that takes it to its next stage."""
    survey: "Survey | None" = None
    abilities: Abilities | None = None
    refusal: "DistmfccError | None" = None
    attempts: list["Attempt"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"worker {self.presence.address} on {self.host}"

    def enter(self, stage: Stage, call: "Call | None" = None) -> None:
        if self.call:
            self.call.cancel()
        self.stage, self.since, self.call = stage, time.monotonic(), call

    @property
    def seconds_in_stage(self) -> float:
        return time.monotonic() - self.since

    @property
    def is_available(self) -> bool:
        return self.stage is Stage.READY and self.presence.takes_tasks and not self.is_silent

    @property
    def was_replaced(self) -> bool:
        return self.seat.ids[-1] != self.presence.id


@dataclass(eq=False)
class Chore:
    task: Task
    attempts: list["Attempt"] = field(default_factory=list)
    lost_with: list[Member] = field(default_factory=list)
    failed_on: set[str] = field(default_factory=set)
    """Hosts."""


@dataclass(eq=False)
class Attempt:
    chore: Chore
    member: Member
    is_alone: bool
    """On its worker, so that nothing else is to blame if that dies."""
    since: float = field(default_factory=time.monotonic)
    is_written_off: bool = False
    """Its chore goes to another worker too. Its answer still counts, if it is the first."""
    call: "Call | None" = None


def silence_allowed(workers: int) -> float:
    return SILENT_SECONDS + 2 * workers / _HEARTBEATS_PER_SECOND
