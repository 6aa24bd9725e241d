"""Takes each new worker through its probe and its set-up, without waiting for any."""

from collections.abc import Callable, Coroutine
from typing import Any

from distmfcc.cluster import on_worker
from distmfcc.cluster.calls import Calls
from distmfcc.cluster.members import Member, Stage
from distmfcc.cluster.on_worker import Survey
from distmfcc.errors import DistmfccError, JobError
from distmfcc.planning.order import Order
from distmfcc.planning.resources import Abilities, Share
from distmfcc.running.shared_storage import View
from distmfcc.version import __version__


class Intake:
    """`on_failure` gets a member, and a user's error or else that of a call which broke off."""

    def __init__(
        self,
        order: Order,
        calls: Calls,
        is_own_cluster: bool,
        on_failure: Callable[[Member, BaseException], None],
    ) -> None:
        self._order, self._calls, self._is_own_cluster = order, calls, is_own_cluster
        self._on_failure = on_failure
        self._view: View | None = None
        self.device = order.device
        """`auto` until the first workers have been surveyed."""

    def advance(self, members: list[Member]) -> None:
        for member in members:
            if member.stage is Stage.NEW and not member.is_silent:
                self._survey(member)
        awaited = [m for m in members if m.stage is Stage.SURVEYING and not m.is_silent]
        if not awaited:
            self.remove_mark()
        surveyed = [member for member in members if member.stage is Stage.SURVEYED]
        if surveyed and self.device == "auto" and not awaited:
            has_gpu = any(m.survey and m.survey.device == "gpu" for m in surveyed)
            self.device = "gpu" if has_gpu else "cpu"
        for member in surveyed:
            # Its share depends on its neighbours.
            if self.device != "auto" and all(m.presence.ip != member.presence.ip for m in awaited):
                self._set_up(member, members)

    def remove_mark(self) -> None:
        if self._view:
            self._view.remove_mark()
        self._view = None

    def _survey(self, member: Member) -> None:
        calls, address = self._calls, member.presence.address
        if not self._is_own_cluster and (self._view is None or self._view.has_lost_its_mark()):
            self._view = View.take(self._order.files, self._order.job.output)
        view = self._view
        files_shown = len(view.inputs) if view else 0

        async def ask() -> Survey:
            if not self._is_own_cluster:
                member.host, odd_version = await calls.introduce(address)
                if odd_version:
                    raise JobError(f"The {member} {odd_version}")
            survey: Survey = await calls.run(address, on_worker.survey, self.device, view)
            return survey

        def take(survey: Survey) -> None:
            member.survey, member.host = survey, survey.host
            if not survey.other_view:
                return member.enter(Stage.SURVEYED)
            assert view is not None
            view.forget_changed_inputs()
            if view.has_lost_its_mark() or len(view.inputs) < files_shown:
                member.enter(Stage.NEW)
            else:
                self._on_failure(member, JobError(f"The {member} {survey.other_view}"))

        calls.make(calls.try_direct(member.presence), lambda _: None)
        self._call(member, Stage.SURVEYING, ask(), take)

    def _set_up(self, member: Member, members: list[Member]) -> None:
        survey, calls = member.survey, self._calls
        assert survey is not None
        if self.device == "gpu" and survey.device != "gpu":
            problem = survey.gpu_problem or "Remove it from the cluster, or set the device to cpu."
            refusal = JobError(f"The {member} has no GPU that it can use. {problem}")
            return self._on_failure(member, refusal)

        share = _share(survey, [each.survey for each in members if each.survey])
        arguments = calls.run_id, self._order.job, self.device, share

        async def ask() -> Any:
            answer = await calls.run(member.presence.address, on_worker.set_up, *arguments)
            is_unnamed = isinstance(answer, JobError) and not self._is_own_cluster
            return JobError(f"The {member}: {answer}") if is_unnamed else answer

        def take(abilities: Abilities) -> None:
            member.abilities = abilities
            member.enter(Stage.READY)

        self._call(member, Stage.SETTING_UP, ask(), take)

    def _call(
        self,
        member: Member,
        stage: Stage,
        call: Coroutine[Any, Any, Any],
        take: Callable[[Any], None],
    ) -> None:
        def on_answer(answer: Any) -> None:
            if member.call is not made:
                return
            if isinstance(answer, DistmfccError | OSError):
                self._on_failure(member, answer)
            elif isinstance(answer, BaseException):
                way_out = f"Check that it has distmfcc {__version__} and all that it needs."
                refusal = JobError(f"The {member} cannot run distmfcc: {answer!r}. {way_out}")
                self._on_failure(member, refusal)
            else:
                take(answer)

        made = self._calls.make(call, on_answer)
        member.enter(stage, made)


def _share(survey: Survey, surveys: list[Survey]) -> Share:
    """Workers that may use the same cores divide them; those on one host divide its memory."""
    neighbours = [other for other in surveys if other.host == survey.host]
    rivals = sum(1 for other in neighbours if other.cores & survey.cores)
    cores = min(len(survey.cores), survey.core_quota) // rivals
    return Share(cores, survey.memory_limit or survey.host_memory // len(neighbours))
