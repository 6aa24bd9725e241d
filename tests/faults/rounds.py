"""A round: a job is run, broken and run again until it is done, while readers watch its store."""

import copy
import itertools
import os
import shutil
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import distmfcc
from tests.faults import processes
from tests.faults.attempt import Attempt, Blow
from tests.faults.corpus import OPTIONS, clips_computed, write_job
from tests.faults.disks import DISKS
from tests.faults.script import Script
from tests.faults.state import Signs, State, Violation, litter, recorded_clips, require

_READ_EVERY_SECONDS = 0.25
_DISK_MIB_PER_TASK = 8
_PLACE_NAMES = {"in-process": "in this process", "local": "on a local", "joined": "the cluster at"}


@dataclass
class Result:
    script: Script
    violation: str | None = None
    blows: list[Blow] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    stop_seconds: list[float] = field(default_factory=list)
    """From a signal to the client until the last process of its run had gone."""
    clips_resumed: int = 0
    reads: int = 0
    cpu_seconds: float = 0.0


def play(script, corpus, stop_limit):
    """The folder of a round that fails is kept, with its logs."""
    folder, result, before = corpus.folder / f"round-{script.seed}", Result(script), os.times()
    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(processes.reap_all)
        disk = DISKS[script.scenario](folder / "disk", _DISK_MIB_PER_TASK * corpus.tasks)
        stack.enter_context(closing(disk))
        stack.callback(processes.kill_all)
        try:
            _Round(result, corpus, folder, disk, stop_limit).play()
        except (Violation, distmfcc.StoreError) as error:
            result.violation = str(error)
    if not result.violation:
        shutil.rmtree(folder)
    result.cpu_seconds = sum(os.times()[:4]) - sum(before[:4])
    return result


class _Round:
    def __init__(self, result, corpus, folder, disk, stop_limit):
        self._result, self._script, self._corpus = result, result.script, corpus
        self._folder, self._disk, self._stop_limit = folder, disk, stop_limit
        self._store, self._goal = disk.path / "store", corpus.goals[self._script.job]
        self._cluster = None
        if self._script.place == "joined":
            self._cluster = processes.Cluster(folder, corpus.device, self._script.workers)
        corpus.begin(self._script.job, self._store)
        if self._script.scenario == "power-cut":
            for path in [disk.path, *disk.path.rglob("*")]:
                _sync(path)
        self._signs = Signs(self._store)
        self._early_reader = None if self._script.job == "new" else distmfcc.open(self._store)

    def play(self):
        recorded, is_crowded = set(), False
        # Beyond the script, only a run that found the lock still held may need another.
        for number in itertools.count(1):
            faults = (self._script.runs[number - 1 :] or [[]])[0]
            attempt = self._run(number, faults, is_crowded)
            if attempt.status == 0:
                left, computed = self._goal.clips_computed - len(recorded), attempt.output
                require(clips_computed(computed) <= left, f"more than the {left} left were redone")
                self._result.clips_resumed = len(recorded)
            is_crowded = self._script.is_hasty and attempt.status != 0 and bool(faults)
            self._settle(attempt, is_crowded)
            require(attempt.status or self._signs.is_committed(), "done, but the store is not")
            self._read()
            # A power cut after the end may bring back what was swept, so that takes one more run.
            if attempt.status == 0 and not (faults and self._script.scenario == "power-cut"):
                break
            recorded |= recorded_clips(self._signs)
        if self._cluster:
            self._cluster.take_down()
            self._wait_until_alone(time.monotonic())
        differences = State.at(self._store).differences(self._goal.state)
        require(not differences, f"unlike an undisturbed run in: {differences}")
        if self._early_reader:  # a DataLoader's new worker has none of its caches
            self._early_reader = copy.copy(self._early_reader)
            self._read()
        require(not (found := litter(self._store)), f"left in the store: {', '.join(found)}")

    def _run(self, number, faults, may_be_locked):
        script, options = self._script, {}
        if script.place != "in-process":
            joins = self._cluster and {"scheduler": self._cluster.bring_up()}
            options = joins or {"workers": script.workers}
        options |= {"device": self._corpus.device, "threads": script.threads}
        job = write_job(self._folder / "job.yaml", self._corpus.folder, self._store, **options)
        command = ["distmfcc", "submit", job, *OPTIONS[script.job]]
        log = self._folder / f"run-{number}.log"
        attempt = Attempt(command, log, self._signs, self._disk, self._cluster)
        try:
            with self._reading(attempt):
                attempt.deal(faults)
        finally:
            self._result.blows += attempt.blows
        self._result.statuses.append(attempt.status)
        attempt.check_status(may_be_locked)
        is_in_place = not attempt.is_ready() or _PLACE_NAMES[script.place] in attempt.output
        require(is_in_place, f"the job was meant to be {script.place}")
        return attempt

    def _settle(self, attempt, is_crowded):
        """Checks how the run stopped, and mends what a user would mend."""
        victims = {blow.fault.victim for blow in attempt.landed}
        if "power" in victims:
            processes.kill_all()
        if self._cluster and victims & {"scheduler", "everything", "power"}:
            self._cluster.take_down()
        asked = [b.time for b in attempt.landed if b.fault.victim in ("client", "everything")]
        since = min(asked, default=attempt.ended_at)
        require(attempt.ended_at - since < self._stop_limit, "the command was slow to stop")
        if not is_crowded:
            self._wait_until_alone(since)
            self._result.stop_seconds += [time.monotonic() - since] * bool(asked)
        if victims:
            self._disk.recover()

    def _wait_until_alone(self, since):
        while True:
            members = self._cluster.members() if self._cluster else ()
            left = [line for each, line in processes.family().items() if each.pid not in members]
            if not left:
                return
            require(time.monotonic() - since < self._stop_limit, f"left running: {left}")
            time.sleep(0.05)

    @contextmanager
    def _reading(self, attempt):
        has_ended, errors = threading.Event(), []

        def read_on():
            try:
                while not has_ended.wait(_READ_EVERY_SECONDS):
                    if attempt.is_ready():  # nothing is written before
                        self._read()
            except Exception as error:
                errors.append(error)

        (thread := threading.Thread(target=read_on)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
        if errors:
            raise errors[0]

    def _read(self):
        earlier = self._early_reader and self._corpus.earlier
        if earlier:
            differences = State.of(self._early_reader).differences(earlier)
            require(not differences, f"a reader that was open saw a change in: {differences}")
        elif not self._signs.is_committed():
            return
        seen = State.at(self._store)
        differences = seen.differences(self._goal.state)
        require(seen == earlier or not differences, f"a reader saw wrong {differences}")
        self._result.reads += 1


def _sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
