"""Decides which worker gets which task, and when a task is to blame for lost workers."""

import time
from collections.abc import Iterator

from distmfcc.cluster.members import Attempt, Chore, Member
from distmfcc.errors import RunError
from distmfcc.planning.tasks import Task

_MOST_CRASHES = 4
"""Of processes whose nanny lived on. All but the first had no other task."""
_MOST_LOSSES = 10
"""Of any kind. When a worker goes with its nanny, more likely its machine was taken away."""
_OVERDUE_SECONDS = 120.0
_OVERDUE_FACTOR = 10


class Backlog:
    """Takes each task from the iterator only when a worker has room for it."""

    def __init__(self, tasks: Iterator[Task], depth: int) -> None:
        self._tasks, self._depth = tasks, depth
        self._upcoming = next(tasks, None)
        self._waiting: list[Chore] = []
        self._open: set[Chore] = set()
        self._longest_seconds = 0.0

    def __bool__(self) -> bool:
        return bool(self._open or self._upcoming)

    def hand_out(self, members: list[Member]) -> Iterator[Attempt]:
        """To available members. Each one's first place comes before any one's second."""
        free = [m for m in members if not any(a.is_alone for a in m.attempts)]
        for chore in list(self._waiting):
            _check_losses(chore)
            if attempt := self._place_again(chore, members, free):
                self._waiting.remove(chore)
                yield attempt
        for depth in range(self._depth):
            for member in free:
                if self._upcoming and len(member.attempts) <= depth:
                    chore = Chore(self._upcoming)
                    self._open.add(chore)
                    yield _begin(chore, member)
                    self._upcoming = next(self._tasks, None)

    def finish(self, attempt: Attempt) -> bool:
        """Whether this is the first answer for its task."""
        _end(attempt)
        chore = attempt.chore
        if chore not in self._open:  # it may even be of an earlier backlog
            return False
        self._open.remove(chore)
        if chore in self._waiting:
            self._waiting.remove(chore)
        self._longest_seconds = max(self._longest_seconds, time.monotonic() - attempt.since)
        return True

    def take_back(self, member: Member, is_lost: bool) -> None:
        for attempt in list(member.attempts):
            _end(attempt)
            if is_lost:
                attempt.chore.lost_with.append(member)
            self._need_again(attempt.chore)

    def write_off_stragglers(self, members: list[Member]) -> None:
        """Those of silent workers, and once for each task a very late one, as on a hung mount."""
        allowed = max(_OVERDUE_SECONDS, _OVERDUE_FACTOR * self._longest_seconds)
        overdue = time.monotonic() - allowed if self._longest_seconds else float("-inf")
        for member in members:
            for attempt in member.attempts:
                is_late = attempt.since < overdue and len(attempt.chore.attempts) == 1
                if member.is_silent or is_late:
                    attempt.is_written_off = True
                    self._need_again(attempt.chore)

    def suspect(self) -> str | None:
        """The clips of a task with which more than one worker was lost."""
        return next((_clips(c.task) for c in self._waiting if len(c.lost_with) > 1), None)

    def _need_again(self, chore: Chore) -> None:
        is_stranded = all(attempt.is_written_off for attempt in chore.attempts)
        if is_stranded and chore in self._open and chore not in self._waiting:
            self._waiting.append(chore)

    def _place_again(
        self, chore: Chore, members: list[Member], free: list[Member]
    ) -> Attempt | None:
        """A task that has lost a worker needs an idle one, and takes it out of `free` to drain."""
        able = [m for m in members if not any(a.is_written_off for a in m.attempts)]
        tried = {member.seat for member in chore.lost_with}
        able = [member for member in able if member.seat not in tried] or able
        member = min((m for m in free if m in able), key=lambda m: len(m.attempts), default=None)
        if member is None:
            return None
        if chore.lost_with:
            free.remove(member)
        has_room = len(member.attempts) < (1 if chore.lost_with else self._depth)
        return _begin(chore, member) if has_room else None


def _begin(chore: Chore, member: Member) -> Attempt:
    attempt = Attempt(chore, member, is_alone=bool(chore.lost_with))
    chore.attempts.append(attempt)
    member.attempts.append(attempt)
    return attempt


def _end(attempt: Attempt) -> None:
    attempt.chore.attempts.remove(attempt)
    attempt.member.attempts.remove(attempt)
    if attempt.call:
        attempt.call.cancel()


def _check_losses(chore: Chore) -> None:
    lost = chore.lost_with
    if sum(member.was_replaced for member in lost) >= _MOST_CRASHES or len(lost) >= _MOST_LOSSES:
        cause = lost[-1].refusal or (
            "They may have run out of memory: lower cluster.workers, and run the job again to go "
            "on from here."
        )
        raise RunError(
            f"{len(lost)} workers were lost, one after another, while reading "
            f"{_clips(chore.task)}. The last was the {lost[-1]}. {cause}"
        )


def _clips(task: Task) -> str:
    first, last = map(task.files.source, (0, len(task.files) - 1))
    return first if len(task.files) == 1 else f"the clips from {first} to {last}"
