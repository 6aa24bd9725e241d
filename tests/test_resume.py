"""What the coordinator makes of interrupted runs, repeated tasks and failing clips."""

import math
import os
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

import distmfcc
from distmfcc import RunError, StoreError
from distmfcc.running.worker import Worker
from distmfcc.store import builder, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.contents import stored_shards
from distmfcc.store.records import DoneRecord
from distmfcc.store.statistics import _Totals
from tests.support import (
    assert_holds,
    assert_same_stores,
    encode,
    interrupt,
    put,
    run_cli,
    run_job,
    speech,
    write_corpus,
)

pytestmark = pytest.mark.usefixtures("small_tasks")

BY_SPEAKER = {
    "features": {"cmvn": "mean-variance", "cmvn_scope": "speaker"},
    "speaker_pattern": "^[^/]+",
    "audio": {"speeds": [1, 1.1]},
}


def test_a_run_goes_on_even_if_the_corpus_has_changed_meanwhile(tmp_path, audio, output):
    write_corpus(audio, 30)
    put(audio / "speaker0/mended.wav", b"")
    interrupt(audio, output, **BY_SPEAKER)
    for name in ("a/new.wav", "speaker0/mended.wav", "speaker3/0003.wav"):
        put(audio / name, encode(speech(4321)))
    (audio / "speaker1/0001.flac").unlink()
    report, store = run_job(audio, output, **BY_SPEAKER)
    assert report.decoded_on.total() == 3 * 2
    assert_same_stores(store, run_job(audio, tmp_path / "fresh", **BY_SPEAKER)[1])


def test_a_resumed_run_first_frees_the_room_of_unfinished_tasks(audio, output, monkeypatch):
    write_corpus(audio, 10)
    interrupt(audio, output)
    for record in output.glob("work/*"):
        record.write_bytes(b"cut short")
    seen, run = [], Worker.run

    def look_and_run(*arguments):
        seen.append([*stored_shards(output), *output.glob("work/*")])
        return run(*arguments)

    monkeypatch.setattr(Worker, "run", look_and_run)
    run_job(audio, output)
    assert seen[0] == []


@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize("step", ["write_files", "write_json", "_sweep", "remove_folder"])
def test_a_commit_may_break_off_at_any_step(audio, output, monkeypatch, step, is_update):
    corpus = write_corpus(audio, 6)
    if is_update:
        run_job(audio, output)
        corpus["z.wav"] = speech(999)
        put(audio / "z.wav", encode(speech(999)))
    owner = {"_sweep": builder.StoreBuilder, "remove_folder": type(backend_of(output))}
    commit = builder.StoreBuilder.commit

    def broken_commit(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(owner.get(step, builder), step, lambda *_: 1 / 0)
            commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(builder.StoreBuilder, "commit", broken_commit)
        with pytest.raises(RunError, match="ZeroDivisionError"):
            run_job(audio, output)
    report, store = run_job(audio, output)
    assert report.hours_computed == 0
    assert_holds(store, corpus)
    assert not (output / "work").exists()


@pytest.mark.parametrize("lossy_one_ends", ["first", "last", "after the job"])
@pytest.mark.parametrize("counts", ["the lossy one", "the whole one"])
def test_two_runs_of_each_task_overlap_and_one_loses_a_clip(
    tmp_path, audio, output, monkeypatch, counts, lossy_one_ends
):
    """`counts` is the run whose end the coordinator hears of."""
    write_corpus(audio, 12)
    _, undisturbed = run_job(audio, tmp_path / "undisturbed", **BY_SPEAKER)
    run, write, own, late, plans = Worker.run, DoneRecord.write, threading.local(), [], []

    def run_twice(worker, task):
        plans.append(task.plan_id)
        if task.plan_id != plans[0]:
            return run(worker, task)
        paths = task.files.paths
        astray = replace(paths, data=paths.data.replace(b".", b"_", paths[0].count(b".")))
        lossy, records = replace(task, files=replace(task.files, paths=astray)), {}

        def run_one(each):
            own.keep = lambda record, path: records.update({each is lossy: (record, path)})
            return run(worker, each)

        rival = threading.Thread(target=run_one, args=[lossy])
        rival.start()
        effort = run_one(task)
        rival.join()
        own.keep = None
        assert (len(records[True][0].failures), records[False][0].failures) == (1, {})
        in_order = [True, False] if lossy_one_ends == "first" else [False, True]
        if lossy_one_ends == "after the job":
            in_order = [counts == "the lossy one"]
            late.append(records[not in_order[0]])
        for which in in_order:
            write(*records[which])
        return effort

    with monkeypatch.context() as patch:
        patch.setattr(Worker, "run", run_twice)
        patch.setattr(DoneRecord, "write", lambda *a: (getattr(own, "keep", None) or write)(*a))
        run_job(audio, output, **BY_SPEAKER)
    for record, path in late:
        write(record, path)
    assert_same_stores(distmfcc.open(output), undisturbed)
    assert_same_stores(run_job(audio, output, **BY_SPEAKER)[1], undisturbed)
    assert sorted(os.listdir(output)) == ["features", "index-1", "zarr.json"]


def test_an_index_never_names_a_shard_that_is_not_there(audio, output, monkeypatch):
    corpus, write = write_corpus(audio, 2), DoneRecord.write

    def write_elsewhere(record, path):
        write(record, path)
        shutil.rmtree(output / layout.SHARDS / "0", ignore_errors=True)

    with monkeypatch.context() as patch:
        patch.setattr(DoneRecord, "write", write_elsewhere)
        with pytest.raises(RunError, match="was written, but is not there"):
            run_job(audio, output, cluster={"threads": 1})
    assert_holds(run_job(audio, output)[1], corpus)


def test_a_job_in_which_everything_fails_stops_early_and_says_why(audio, output):
    for number in range(3000):
        put(audio / f"{number}.wav", b"<html>" if number % 4 else b"")
    done = run_cli("submit", "--input", audio, "--output", output, "--device", "cpu")
    assert done.returncode == 3
    assert "tried so far have failed" in done.stderr
    assert done.stderr.index("an HTML or XML page") < done.stderr.index("the file is empty")
    assert int(done.stderr.split("All ")[1].split()[0].replace(",", "")) < 2000
    with pytest.raises(StoreError, match="not finished"):
        distmfcc.open(output)
    assert len(run_job(audio, output, allow_failures=3000)[1].failures) == 3000


@pytest.mark.parametrize("bad", [250, 900])
def test_a_bad_start_or_known_failures_do_not_stop_a_job(audio, output, bad):
    content = encode(speech(600))
    for number in range(bad + 100):
        put(audio / f"{number:03}.wav", content if number >= bad else b"")
    for _ in range(2):
        report, store = run_job(audio, output)
        assert (len(store), len(report.failures)) == (100, bad)


@pytest.mark.parametrize("seed", range(5))
def test_sums_are_exact_however_they_are_ordered_and_divided(seed):
    random = np.random.default_rng(seed)
    sums = random.normal(seed, 1, (5000, 4)) * 10.0 ** random.uniform(-3, 6, (5000, 1))
    groups, totals, by_group = random.integers(3, size=5000), _Totals(4), _Totals(4)
    for part in np.split(random.permutation(5000), np.sort(random.choice(4999, 20, False)) + 1):
        totals.add(sums[part])
        by_group.add(sums[part], groups[part].tolist())
    assert totals.rounded()[0].tolist() == list(map(math.fsum, sums.T))
    for group in range(3):
        assert by_group.rounded()[group].tolist() == list(map(math.fsum, sums[groups == group].T))
