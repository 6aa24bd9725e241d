"""A few rounds of the fault harness, and disks that fill. `python -m tests.faults` runs many."""

import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from signal import SIGKILL

import pytest

import distmfcc
from distmfcc.store import layout
from distmfcc.store.contents import stored_shards
from tests.faults.__main__ import play_all
from tests.faults.corpus import Corpus
from tests.faults.disks import MountRefused, SmallDisk
from tests.faults.script import Fault, Script
from tests.faults.state import Signs, State, litter
from tests.support import python_environment, run_job, write_corpus

TASKS = 4
STOP_LIMIT = 60  # a loaded machine is no fault
SEEDS = [1, 15, 51]


@pytest.fixture(scope="module")
def corpus():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own path is too long for sockets
        yield Corpus.make(Path(folder), "cpu", TASKS, {"new", "prune"})


def play(corpus, *scripts):
    try:
        return list(play_all(scripts, corpus, stop_limit=STOP_LIMIT))
    except MountRefused as error:
        pytest.skip(str(error))


def assert_sound(corpus, results):
    for result in results:
        logs = sorted(corpus.folder.glob(f"round-{result.script.seed}/run-*.log"))
        assert not result.violation, "\n".join([str(result.script), *map(Path.read_text, logs)])
        assert result.statuses[-1] == 0


def in_process(seed, scenario, *faults):
    runs = [[Fault(victim, SIGKILL, cue, 1, 0, 0)] for victim, cue in faults]
    return Script(seed, scenario, "new", "in-process", 1, 1, runs, is_hasty=False)


def test_seeded_rounds(corpus):
    scripts = [Script.draw(seed, "signals", "cpu", TASKS) for seed in SEEDS]
    assert {script.place for script in scripts} == {"in-process", "local", "joined"}
    results = play(corpus, *scripts)
    assert_sound(corpus, results)
    assert any(blow.phase == "tasks" for result in results for blow in result.blows)


def test_power_cuts_amid_the_tasks_and_after_the_end(corpus):
    results = play(corpus, in_process(1000, "power-cut", ("power", "record"), ("power", "exit")))
    assert_sound(corpus, results)


def test_a_round_fails_on_one_wrong_clip(corpus):
    goal = corpus.goals["new"]
    wrong = replace(goal.state, rows=goal.state.rows | {"old/0.flac": "other bits"})
    corpus = replace(corpus, goals={"new": replace(goal, state=wrong)})
    [result] = play(corpus, in_process(1001, "signals"))
    assert result.violation == "a reader saw wrong rows"


def test_litter_is_found(corpus, tmp_path):
    store = shutil.copytree(corpus.folder / "prune", tmp_path / "store")
    assert litter(store) == []
    (store / layout.WORK).mkdir()
    shard = layout.shard_path(store, next(stored_shards(store)))
    shutil.copytree(shard.parent, layout.shard_path(store, 999).parent)
    assert litter(store) == ["work", "features/c/999/0"]


@pytest.mark.parametrize("is_update", [False, True])
def test_a_disk_that_fills_at_any_point_and_is_then_cleared(tmp_path, is_update):
    audio, start = tmp_path / "audio", tmp_path / "start"
    start.mkdir()
    if is_update:
        write_corpus(audio / "earlier", 2)
        run_job(audio, start)
    write_corpus(audio / "later", 5)
    goal = State.of(run_job(audio, shutil.copytree(start, tmp_path / "undisturbed"))[1])
    try:
        disk = SmallDisk(tmp_path / "disk", 2)
    except MountRefused as error:
        pytest.skip(str(error))

    def stops_with(pages):
        """Where the job stops, or None if that is room enough."""
        shutil.rmtree(store := disk.path / "store", ignore_errors=True)
        signs = Signs(shutil.copytree(start, store))
        indexes, message = signs.indexes(), None
        disk.leave(pages)
        try:
            run_job(audio, store)
        except distmfcc.RunError as error:
            message, was_indexing = str(error), signs.indexes() > indexes
            assert not signs.is_committed()
            assert not is_update or State.at(store) == State.at(start)
        disk.recover()
        assert State.of(run_job(audio, store)[1]) == goal
        assert litter(store) == []
        assert message is None or ("No space left" in message and "Traceback" not in message)
        return message and ("index" if was_indexing else "earlier")

    # Halving ends at the very last write, and passes through the others.
    with closing(disk):
        too_few, enough, seen = 0, 128, {stops_with(0), stops_with(2)}
        while enough - too_few > 1:
            seen.add(stop := stops_with(pages := (too_few + enough) // 2))
            too_few, enough = (pages, enough) if stop else (too_few, pages)
    assert seen == {"earlier", "index", None}


def test_a_limit_on_file_sizes_stops_the_command_until_it_is_lifted(tmp_path):
    """A full disk for those who may not mount one."""
    write_corpus(tmp_path / "audio", 5)
    options = ["--input", tmp_path / "audio", "--output", tmp_path / "out", "--device", "cpu"]
    done = subprocess.run(
        [sys.executable, "-m", "distmfcc", "submit", *options],
        env=python_environment(PYTHONDONTWRITEBYTECODE="1"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr
    undisturbed, resumed = (run_job(tmp_path / "audio", tmp_path / to)[1] for to in ("new", "out"))
    assert State.of(resumed) == State.of(undisturbed)
    assert litter(tmp_path / "out") == []
