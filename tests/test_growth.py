"""Running a job again on a finished store whose corpus has changed."""

import os
import pickle
import shutil

import numpy as np
import pytest
import zarr

import distmfcc
from distmfcc import Job, JobError, StoreError, extract
from distmfcc.basics.packed import Finder, Packed
from distmfcc.sources.entries import Access
from distmfcc.sources.origins import origins_of
from distmfcc.store import columns, layout
from tests.support import (
    RATE,
    assert_holds,
    assert_same_bits,
    encode,
    flip_a_bit,
    interrupt,
    local_files,
    put,
    run_cli,
    run_job,
    snapshot,
    speech,
    write_corpus,
)


def counts(report):
    return report.changes.added, report.changes.redone, report.changes.pruned


def test_new_changed_and_mended_clips_are_done_and_no_others(audio, output, device):
    corpus, cluster = write_corpus(audio, 8), {"device": device}
    put(audio / "mended.wav", b"")
    run_job(audio, output, cluster=cluster)
    for number, name in enumerate(["a-new.wav", "mended.wav", "speaker3/0003.wav"]):
        corpus[name] = speech(5000 + number)
        put(audio / name, encode(corpus[name]))
    report, store = run_job(audio, output, cluster=cluster)
    assert (counts(report), report.decoded_on.total(), report.ok) == ((2, 1, 0), 3, True)
    assert "Updated: 2 added, 1 redone" in str(report)
    assert_holds(store, dict(sorted(corpus.items())), device)


def test_a_failed_clip_is_tried_again_though_nothing_shows_a_change(audio, output):
    write_corpus(audio, 2)
    content = encode(speech(999))
    path = put(audio / "odd.wav", bytes(len(content)))
    time = path.stat().st_mtime_ns
    run_job(audio, output)
    before = snapshot(output)
    report, _ = run_job(audio, output)
    assert (report.ok, report.tasks_by_worker.total(), snapshot(output)) == (False, 1, before)
    os.utime(put(path, content), ns=(time, time))
    report, store = run_job(audio, output)
    assert (report.ok, "odd.wav" in store) == (True, True)


def test_old_features_and_text_stay_until_a_redo_succeeds(tmp_path, output):
    put(tmp_path / "a.wav", encode(speech(9000)))
    table = put(tmp_path / "t.csv", b"path,text\na.wav,old\n")
    _, before = run_job(table, output)
    put(tmp_path / "a.wav", b"<html>")
    put(table, b"path,text\na.wav,new\n")
    for _ in range(2):
        report, store = run_job(table, output, flags=["prune"])
        assert (report.ok, store.columns["text"]) == (False, ["old"])
        assert "features from an earlier run stay" in store.failures["a.wav"]
        assert_same_bits(store["a.wav"], before[0])
    put(tmp_path / "a.wav", encode(speech(7000)))
    report, store = run_job(table, output)
    assert (report.ok, store.columns["text"]) == (True, ["new"])
    assert_holds(store, {"a.wav": speech(7000)})


def test_gone_clips_keep_their_place_and_are_reported_until_they_are_pruned(audio, output):
    corpus = write_corpus(audio, 8)
    _, before = run_job(audio, output)
    gone = [before.ids[0], before.ids[4]]
    for name in gone:
        (audio / name).unlink()
    for _ in range(2):
        report, store = run_job(audio, output)
        assert (report.ok, report.changes.gone, store.sources) == (True, gone, before.sources)
        assert_holds(store, corpus)
    assert "Update:   0 to compute, 2 gone" in str(
        distmfcc.plan_job(Job(input=audio, output=output))
    )
    done = run_cli("submit", "--input", audio, "--output", output, "--prune")
    assert (done.returncode, "Updated: 2 pruned" in done.stdout) == (0, True), done.stderr
    assert_holds(distmfcc.open(output), {k: v for k, v in corpus.items() if k not in gone})


def test_a_listed_file_is_pruned_only_if_it_is_surely_missing(tmp_path, output):
    for name in "abc":
        put(tmp_path / f"{name}.wav", encode(speech(999)))
    table = put(tmp_path / "t.csv", b"path\na.wav\nb.wav\nc.wav\n")
    run_job(table, output)
    (tmp_path / "b.wav").unlink()
    (tmp_path / "c.wav").unlink()
    (tmp_path / "c.wav").symlink_to("c.wav")  # a look-up fails, but not for lack of a file
    report, store = run_job(table, output)
    assert (report.ok, report.changes.gone, len(store)) == (True, ["b.wav", "c.wav"], 3)
    report, store = run_job(table, output, flags=["prune"])
    assert (store.ids, list(store.failures)) == (["a.wav", "c.wav"], ["b.wav"])


def test_open_readers_carry_on_until_the_store_is_tidied(audio, output):
    corpus = write_corpus(audio, 5)
    run_job(audio, output)
    unread, group = distmfcc.open(output), zarr.open_group(output, mode="r")
    for length in (3000, 4000):
        shutil.rmtree(audio)
        put(audio / "speaker0/0000.wav", encode(speech(length)))
        interrupt(audio, output, flags=["prune"])
        assert len(distmfcc.open(output)) == (5 if length == 3000 else 1)
        run_job(audio, output, flags=["prune"])
    assert_holds(pickle.loads(pickle.dumps(unread)), corpus)
    index = group[group.attrs["index"]]
    assert_same_bits(group["features"][index["start"][4] :][: index["length"][4]], unread[4])

    put(audio / "late.wav", encode(speech(999)))
    interrupt(audio, output)
    assert "Deleted 2 earlier states and 2 shards" in run_cli("tidy", output).stdout
    with pytest.raises(StoreError):
        unread[0]
    report, store = run_job(audio, output)
    assert report.hours_computed == 0, "the interrupted update was kept"
    assert_holds(store, {"late.wav": speech(999), "speaker0/0000.wav": speech(4000)})
    assert run_cli("tidy", audio).returncode == 2


def test_pruning_many_files_that_a_manifest_still_names_does_not_stop_the_job(tmp_path, output):
    names = [f"{number}.wav" for number in range(1200)]
    for name in names:
        put(tmp_path / name, encode(speech(600)))
    table = put(tmp_path / "t.csv", "\n".join(["path", *names]).encode())
    run_job(table, output)
    for name in names[1:]:
        (tmp_path / name).unlink()
    report, store = run_job(table, output, flags=["prune"])
    assert (store.ids, len(report.failures)) == (["0.wav"], 1199)


def test_a_links_query_tells_files_apart_unless_it_signs():
    links = [b"https://a/get?f=1", b"https://a/get?f=2", b"https://a/get?f=2&token=1"]
    files = local_files([*map(bytes.decode, links), "https://a/get?f=2&token=2"], np.ones(4, int))
    files.access[:] = Access.REMOTE
    origins = origins_of(files, np.zeros(4, int), np.arange(4))
    assert set(origins["source"]) == {b"https://a/get"}
    first, second, signed, signed_anew = origins["source_query"]
    assert first != second != signed == signed_anew


def test_a_clip_that_changes_speaker_joins_that_speakers_statistics(tmp_path, output):
    for number, name in enumerate("ab"):
        put(tmp_path / f"{name}.wav", encode(speech(9000, 9000 * number)))
    features = {"cmvn": "mean", "cmvn_scope": "speaker"}
    run_job(put(tmp_path / "t.csv", b"path,speaker\na.wav,x\nb.wav,x\n"), output, features=features)
    _, store = run_job(
        put(tmp_path / "t.csv", b"path,speaker\nb.wav,y\n"), output, features=features
    )
    assert (store.ids, store.speakers) == (["a.wav", "b.wav"], ["x", "y"])
    np.testing.assert_allclose(store["b.wav"].mean(axis=0), 0, atol=1e-4)
    assert abs(store["a.wav"].mean(axis=0)).max() > 0.1


def test_repair_redoes_just_the_damaged_clips(audio, output):
    corpus = write_corpus(audio, 60)
    _, before = run_job(audio, output)
    flip_a_bit(layout.shard_path(output, 0), 1000)
    damaged = len(distmfcc.verify(output).damaged)
    assert run_job(audio, output)[0].device is None
    report, store = run_job(audio, output, flags=["repair"])
    assert 0 < report.changes.redone == damaged < 60
    assert_holds(store, corpus)
    assert_same_bits(store.mean, before.mean)
    assert distmfcc.verify(output).ok
    assert run_job(audio, output, flags=["repair"])[0].device is None


def test_a_damaged_clip_with_no_source_is_not_called_repaired(audio, output):
    corpus = write_corpus(audio, 3)
    run_job(audio, output)
    layout.shard_path(output, 0).unlink()
    gone, _ = corpus.popitem()
    (audio / gone).unlink()
    flip_a_bit(output / "index-1/mean/c/0", 2)
    report, _ = run_job(audio, output, flags=["repair"])
    assert (report.ok, report.changes.damaged, report.changes.redone) == (False, [gone], 2)
    report, store = run_job(audio, output, flags=["repair", "prune"])
    assert report.ok
    assert_holds(store, corpus)


@pytest.mark.parametrize(
    ("chunk", "computed"),
    [
        ("start/c/1", 6),  # its three clips, and the files of their neighbours
        ("speaker/c/1", 6),
        ("source_size/c/1", 4),
        ("hash/c/1", 0),
        ("mean/c/1", 0),
        ("cmvn_frames/c/1", 0),
        ("failed_id/c/0", 0),
    ],
)
def test_repair_mends_the_index(audio, output, chunk, computed, monkeypatch):
    monkeypatch.setattr(columns, "_chunk_length", lambda shape: 3)
    write_corpus(audio, 6)
    put(audio / "bad.wav", b"")
    options = {"audio": {"speeds": [1, 1.1]}, "speaker_pattern": "^[^/]+", "allow_failures": 1}
    options["features"] = {"cmvn": "mean", "cmvn_scope": "speaker"}
    _, before = run_job(audio, output, **options)
    clips = dict(zip(before.ids, before, strict=True))
    flip_a_bit(output / "index-1" / chunk, 2)
    with pytest.raises(JobError, match="--repair"):
        run_job(audio, output, **options)
    report, store = run_job(audio, output, flags=["repair"], **options)
    assert (report.ok, store.ids, list(store.failures)) == (True, list(clips), ["bad.wav"])
    assert report.decoded_on.total() == computed
    for clip_id, rows in clips.items():
        assert_same_bits(store[clip_id], rows)
    assert distmfcc.verify(output).ok


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_the_store_that_a_plain_model_predicts(tmp_path, output, seed):
    random, speeds = np.random.default_rng(seed), [1, 0.9][: 1 + seed % 2]
    files, stored, failed = {"x": {}, "y": {}}, {}, {}
    for step in range(12):
        name = "x" if step == 0 else str(random.choice(["x", "y"]))
        for clip_id in (f"{name}{number}.wav" for number in random.choice(6, 3)):
            length = int(random.choice([0, -1, 2000 + step, 3000 + step]))
            files[name][clip_id] = length
            put(tmp_path / name / clip_id, encode(speech(length)) if length > 0 else b"")
            if length < 0:
                (tmp_path / name / clip_id).unlink()
                del files[name][clip_id]
        files[name][f"{name}.wav"] = 999
        put(tmp_path / name / f"{name}.wav", encode(speech(999)))
        prunes = random.random() < 0.3
        options = {"flags": ["append", *["prune"] * prunes], "audio": {"speeds": speeds}}
        if step and random.random() < 0.3:
            interrupt(tmp_path / name, output, **options)
            continue
        report, store = run_job(tmp_path / name, output, **options)

        gone = {each for each in stored if each[0] == name and each not in files[name]}
        stored = {each: stored[each] for each in stored if not (prunes and each in gone)}
        stored |= {each: length for each, length in files[name].items() if length}
        failed[name] = {each for each, length in files[name].items() if not length}
        assert (set(report.failures), set(store.failures)) == (
            failed[name],
            set().union(*failed.values()),
        )
        assert sorted(store.ids[:: len(speeds)]) == sorted(stored)
        assert [each[0] for each in store.ids] == sorted(each[0] for each in store.ids)
        assert len(report.changes.gone if step else ()) == len(gone) * len(speeds) * (not prunes)
        for clip_id, length in stored.items():
            assert_same_bits(store[clip_id], extract(speech(length), RATE, device="cpu"))
        assert distmfcc.verify(output).ok


def test_strings_are_found_even_if_their_hashes_collide(monkeypatch):
    strings, wanted = Packed.of(["bb", "a", "cc"]), Packed.of(["cc", "ddd", "a", "bb", "ee"])
    assert Finder(strings).find(wanted).tolist() == [2, -1, 1, 0, -1]
    monkeypatch.setattr("distmfcc.basics.packed.hash", len, raising=False)
    assert Finder(strings).find(wanted).tolist() == [2, -1, 1, 0, -1]
