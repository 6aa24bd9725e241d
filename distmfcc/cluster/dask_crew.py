"""A crew of Dask workers. One thread makes all decisions, and never waits for a worker."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from distributed import Client

from distmfcc.basics.profiling import Effort
from distmfcc.cluster.backlog import Backlog
from distmfcc.cluster.calls import Calls, unreachable
from distmfcc.cluster.intake import Intake
from distmfcc.cluster.members import Attempt, Member, Stage
from distmfcc.cluster.registry import Presence
from distmfcc.cluster.roster import RETURN_SECONDS, Roster
from distmfcc.errors import DistmfccError, JobError, RunCancelled, RunError, WorkerBroken
from distmfcc.planning.order import Order
from distmfcc.planning.tasks import Task
from distmfcc.running.crew import STOPPING_SECONDS, TASKS_IN_FLIGHT, Done, Line, Ready

_POLL_SECONDS = 0.05
_ROLL_CALL_SECONDS = 0.25
_MOST_FAILING_HOSTS = 3  # for one task, which would otherwise go round and turn all away


class DaskCrew:
    """Gives tasks only to workers that it has checked, and only a few at a time."""

    def __init__(
        self,
        order: Order,
        client: Client,
        is_own_cluster: bool,
        on_closed: Callable[[], object] = lambda: None,
    ) -> None:
        self._order, self._client, self._is_own_cluster = order, client, is_own_cluster
        self._on_closed = on_closed
        self._line: Line
        self._calls = Calls(client)
        self._roster = Roster(self._calls, is_own_cluster, self._say, self._take_back)
        self._intake = Intake(order, self._calls, is_own_cluster, self._roster.note_failure)
        self._backlog = Backlog(iter(()), 0)
        self._done: deque[Done] = deque()
        self._next_roll_call = float("inf")
        self._is_waiting = False

    def start(self, line: Line) -> Ready:
        self._line = line
        opening = self._calls.open_registry(checks_version=not self._is_own_cluster)
        self._calls.make(opening, self._take_opening)
        while not (ready := self._ready_to_start()):
            self._listen(_POLL_SECONDS)
        self._roster.is_starting = False
        self._intake.remove_mark()
        device = self._intake.device
        if self._order.device == "auto" and device == "cpu":
            for problem in {m.survey.gpu_problem for m in ready if m.survey}:
                if problem:
                    line.say(problem)
        if self._is_own_cluster:
            where = f"on a local {'Dask-CUDA' if device == 'gpu' else 'Dask'} cluster"
        else:
            where = f"on the cluster at {self._client.scheduler.address}"  # type: ignore[union-attr]
        if self._order.job.cluster.dashboard:
            where += f"; dashboard: {self._client.dashboard_link}"
        return Ready(device, [m.abilities for m in ready if m.abilities], where)

    def run(self, tasks: Iterator[Task], line: Line) -> Iterator[Done]:
        self._line = line
        self._backlog = Backlog(tasks, TASKS_IN_FLIGHT[self._intake.device])
        # Workers are fed before results are yielded, as the coordinator takes its time over each.
        while self._backlog or self._done:
            available = [member for member in self._roster.members if member.is_available]
            for attempt in self._backlog.hand_out(available):
                call = self._calls.attempt(attempt.member.presence.address, attempt.chore.task)
                attempt.call = self._calls.make(call, partial(self._take_outcome, attempt))
            if self._done:
                yield self._done.popleft()
            while len(self._done) > len(available):  # or results would pile up in memory
                yield self._done.popleft()
            if self._backlog:
                try:
                    self._listen(0 if self._done else _POLL_SECONDS)
                except JobError as error:  # it is too late for a refusal
                    raise RunError(str(error)) from error

    def close(self) -> None:
        self._intake.remove_mark()
        answers = {
            member.presence.address: member.stage is Stage.READY and not member.is_silent
            for member in self._roster.members
            if member.survey
        }
        self._calls.hang_up(answers, STOPPING_SECONDS)
        self._on_closed()

    def _ready_to_start(self) -> list[Member]:
        """Those that are silent or slow are not waited for: they join later."""
        members = [member for member in self._roster.members if not member.is_silent]
        ready = [member for member in members if member.stage is Stage.READY]
        if any(isinstance(member.refusal, JobError) for member in members):
            return []
        is_complete = all(member.stage in (Stage.READY, Stage.OUT) for member in members)
        is_late = any(member.seconds_in_stage > RETURN_SECONDS for member in ready)
        return ready if is_complete or is_late else []

    def _listen(self, seconds: float) -> None:
        self._line.check_not_cancelled()
        if time.monotonic() >= self._next_roll_call:
            self._next_roll_call = float("inf")
            self._calls.make(self._calls.call_roll(), self._take_roll)
        self._calls.take_answers(seconds)
        self._intake.advance(self._roster.members)

    def _take_opening(self, error: Exception | None) -> None:
        if error:
            raise error if isinstance(error, JobError) else unreachable(repr(error))
        self._next_roll_call = 0

    def _take_roll(self, roll: list[Presence] | Exception) -> None:
        if isinstance(roll, Exception):
            raise unreachable(roll)
        self._next_roll_call = time.monotonic() + _ROLL_CALL_SECONDS
        self._roster.update(roll)
        members = self._roster.members
        self._backlog.write_off_stragglers(members)
        self._roster.check()
        was_waiting, self._is_waiting = self._is_waiting, all(m.stage is Stage.OUT for m in members)
        is_refusing = self._roster.is_starting and bool(members)
        if self._is_waiting and not (was_waiting or is_refusing or self._is_own_cluster):
            suspect = self._backlog.suspect()
            hint = f". Several were lost while reading {suspect}" if suspect else ""
            self._say(f"Waiting for a worker to join the cluster{hint}")

    def _take_outcome(self, attempt: Attempt, outcome: Effort | BaseException | None) -> None:
        member, chore = attempt.member, attempt.chore
        if attempt not in member.attempts:
            return
        if isinstance(outcome, Effort):
            self._roster.note_success(member)
            if self._backlog.finish(attempt):
                self._done.append(Done(chore.task, member.presence.address, outcome))
            return
        if isinstance(outcome, DistmfccError) and not isinstance(
            outcome, WorkerBroken | RunCancelled
        ):
            chore.failed_on.add(member.host)
            if len(chore.failed_on) >= _MOST_FAILING_HOSTS:
                raise outcome
        self._roster.note_failure(member, outcome)

    def _take_back(self, member: Member, is_lost: bool) -> None:
        self._backlog.take_back(member, is_lost)

    def _say(self, text: str) -> None:
        self._line.say(text)
