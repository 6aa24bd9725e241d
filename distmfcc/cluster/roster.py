"""Follows the workers as they come and go, and decides what becomes of one that fails."""

import time
from collections import defaultdict
from collections.abc import Callable

from distmfcc.cluster.calls import Calls
from distmfcc.cluster.members import Member, Seat, Stage, silence_allowed
from distmfcc.cluster.registry import Presence
from distmfcc.errors import DistmfccError, JobError, RunCancelled, RunError, WorkerBroken

RETURN_SECONDS = 60.0
"""How long a worker that is being restarted, or is silent, is reckoned with."""

_MOST_BREAKS = 3
_TASKS_THAT_FORGIVE = 100
_MOST_LOSSES = 8
_SUSPENDED_SECONDS = 10.0
_SETTLING_SECONDS = 1.0  # by then the scheduler knows whether a worker that failed has gone


class Roster:
    """`take_back` gets a member that is to lose its tasks, and whether they may be to blame."""

    def __init__(
        self,
        calls: Calls,
        is_own_cluster: bool,
        say: Callable[[str], None],
        take_back: Callable[[Member, bool], None],
    ) -> None:
        self._calls, self._is_own_cluster = calls, is_own_cluster
        self._say, self._take_back = say, take_back
        self._members: dict[str, Member] = {}
        self._seats = defaultdict[str, Seat](Seat)
        self._due_back: dict[Seat, float] = {}
        self._last_hope = self._checked_at = time.monotonic()
        self.is_starting = True
        """So long, a worker that does not fit makes the job refused."""

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    def update(self, roll: list[Presence]) -> None:
        for gone in self._members.keys() - {presence.id for presence in roll}:
            self._see_off(self._members.pop(gone))
        for presence in roll:
            member = self._members.get(presence.id) or self._welcome(presence)
            was_silent, member.presence = member.is_silent, presence
            member.is_silent = presence.silent_seconds > silence_allowed(len(roll))
            if member.is_silent and member.attempts and not was_silent:
                self._say(f"The {member} is silent; its tasks go to the others too")
            if member.stage is Stage.LOST and member.seconds_in_stage > _SETTLING_SECONDS:
                member.enter(Stage.NEW)

    def note_success(self, member: Member) -> None:
        seat = member.seat
        seat.losses, seat.tasks_since_break = 0, seat.tasks_since_break + 1
        if seat.tasks_since_break == _TASKS_THAT_FORGIVE:
            seat.breaks = 0

    def note_failure(self, member: Member, error: BaseException | None) -> None:
        if isinstance(error, WorkerBroken):
            self._restart(member, error)
        elif isinstance(error, DistmfccError) and not isinstance(error, RunCancelled):
            if self._is_own_cluster and member.stage is Stage.READY:
                raise error  # the others are on the same machine
            self._turn_away(member, error)
        else:
            self._lose(member)

    def check(self) -> None:
        """Raises the error that ends the run, if there is one."""
        now, members = time.monotonic(), self.members
        if now - self._checked_at > _SUSPENDED_SECONDS:  # the workers may have been, too
            self._last_hope = now
            self._due_back = dict.fromkeys(self._due_back, now + RETURN_SECONDS)
        self._checked_at = now
        out = sorted((m for m in members if m.stage is Stage.OUT), key=lambda m: m.since)
        for member in out:
            if self.is_starting and isinstance(member.refusal, JobError):
                if member.seconds_in_stage > _SETTLING_SECONDS or self._is_own_cluster:
                    raise member.refusal
                return
        may_work = any(
            member.stage is not Stage.OUT and member.presence.silent_seconds < RETURN_SECONDS
            for member in members
        )
        if may_work:
            self._last_hope = now
        if may_work or any(deadline > now for deadline in self._due_back.values()):
            return
        # A stranger that never fitted is no reason to stop waiting for the right workers.
        failed = [m for m in out if len(m.seat.ids) > 1 or not isinstance(m.refusal, JobError)]
        if failed:
            raise RunError(f"No worker is left. {failed[-1].refusal}")
        if self._is_own_cluster and now > self._last_hope + RETURN_SECONDS:
            raise RunError("No worker is left. Run the same command again to go on from here.")

    def _welcome(self, presence: Presence) -> Member:
        seat = self._seats[presence.nanny or presence.address]
        seat.ids.append(presence.id)
        self._due_back.pop(seat, None)
        member = self._members[presence.id] = Member(presence, seat, presence.ip)
        if seat.verdict:
            member.refusal = seat.verdict
            member.enter(Stage.OUT)
        return member

    def _see_off(self, member: Member) -> None:
        if member.stage not in (Stage.LOST, Stage.RESTARTING, Stage.OUT):
            self._lose(member)
        if member.presence.nanny and (self._is_own_cluster or member.stage is not Stage.OUT):
            self._due_back[member.seat] = time.monotonic() + RETURN_SECONDS
        member.enter(Stage.OUT)

    def _lose(self, member: Member) -> None:
        if member.attempts:
            self._say(f"The {member} was lost; its tasks will be run again")
        self._take_back(member, True)
        member.enter(Stage.LOST)
        member.seat.losses += 1
        if member.seat.losses >= _MOST_LOSSES:
            member.seat.verdict = RunError(
                f"The {member} was lost {_MOST_LOSSES} times, and finished no task between. "
                "Check its log and its memory."
            )
            self._turn_away(member, member.seat.verdict)

    def _restart(self, member: Member, error: WorkerBroken) -> None:
        seat, member.refusal = member.seat, error
        seat.breaks, seat.tasks_since_break = seat.breaks + 1, 0
        self._take_back(member, True)
        card = f" ({member.abilities.device_name})" if member.abilities else ""
        if not member.presence.nanny:
            verdict = f"The {member}{card} broke, and has no nanny to restart it: {error}"
        elif seat.breaks >= _MOST_BREAKS:
            verdict = f"The {member}{card} broke {seat.breaks} times: {error}"
        else:
            return self._ask_nanny(member, f"The {member}{card} broke")
        seat.verdict = RunError(verdict) if member.presence.nanny else None
        self._turn_away(member, RunError(verdict))

    def _ask_nanny(self, member: Member, what: str) -> None:
        def on_answer(answer: object) -> None:
            if member.stage is Stage.RESTARTING and isinstance(answer, Exception):
                self._turn_away(member, RunError(f"{what}, and was not restarted: {answer}"))

        self._say(f"{what}, and is being restarted: {member.refusal}")
        member.enter(Stage.RESTARTING)
        self._calls.make(self._calls.restart(member.presence.address), on_answer)

    def _turn_away(self, member: Member, error: DistmfccError) -> None:
        if str(member) not in str(error) and not (self.is_starting and self._is_own_cluster):
            error = type(error)(f"The {member} says: {error}")
        self._take_back(member, False)
        member.refusal = error
        member.enter(Stage.OUT)
        self._calls.make(self._calls.tear_down(member.presence.address), lambda _: None)
        if not (self.is_starting and isinstance(error, JobError)):
            self._say(f"Leaving out a worker. {error}")
