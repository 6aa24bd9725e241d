"""A real crew on a real cluster, whose workers follow a script instead of reading audio."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
from distributed import WorkerPlugin, get_worker

from distmfcc.basics.profiling import Effort
from distmfcc.cluster import on_worker
from distmfcc.cluster.dask_crew import DaskCrew
from distmfcc.job import Job
from distmfcc.planning.resources import Abilities
from distmfcc.planning.tasks import Task
from distmfcc.running.crew import Line
from tests.processes import eventually
from tests.support import local_files


def numbered_task(number):
    zero = np.zeros(1, np.int64)
    files = local_files([f"/audio/{number}.wav"], zero)
    return Task("plan", number, files, files.paths, zero)


class Script(WorkerPlugin):
    """`act` gets a task's number and its Dask worker. The plugin outlives restarts."""

    name = "script"

    def __init__(self, act, on_set_up=lambda: None):
        self._act, self._on_set_up = act, on_set_up

    def setup(self, worker):
        on_worker.new_worker = self._new_worker

    def teardown(self, worker):
        on_worker.new_worker = _NEW_WORKER

    def _new_worker(self, *_):
        def run(task, on_all_queued):
            on_all_queued()
            self._act(task.number, get_worker())
            return Effort()

        self._on_set_up()
        return SimpleNamespace(abilities=Abilities("Card", 1, 1), run=run, close=lambda: None)


_NEW_WORKER = on_worker.new_worker


class Rehearsal:
    """Runs in the background. With no count, tasks keep coming until `finish`."""

    def __init__(self, client, folder, count=None, task=numbered_task):
        self.said, self.done, self._is_enough = [], [], count is not None
        self.line = Line(self.said.append, threading.Event())
        job = Job(input=folder, output=folder / "out")
        order = SimpleNamespace(job=job, device="cpu", files=numbered_task(0).files)
        endless = itertools.takewhile(lambda _: not self._is_enough, itertools.count())
        tasks = map(task, endless if count is None else range(count))
        pool = ThreadPoolExecutor(1)
        self.outcome = pool.submit(self._run, DaskCrew(order, client, False), tasks)
        pool.shutdown(wait=False)

    def finish(self):
        """Each task was done, and is told of once."""
        self._is_enough = True
        try:
            self.outcome.result(120)
        finally:
            self.line.cancelled.set()
        assert sorted(done.task.number for done in self.done) == list(range(len(self.done)))
        return self.done

    def wait_for(self, condition):
        if not eventually(lambda: condition() or self.outcome.done()) or not condition():
            self.line.cancelled.set()
            raise AssertionError((self.said, self.outcome.exception(30)))

    def has_said(self, words):
        return any(words in text for text in self.said)

    def workers(self, since=0):
        return {done.worker for done in self.done[since:]}

    def _run(self, crew, tasks):
        with closing(crew):
            crew.start(self.line)
            for done in crew.run(tasks, self.line):
                self.done.append(done)
