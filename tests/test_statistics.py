"""A store's statistics, CMVN by speaker or over all clips, and what growth does to them."""

import os
import pickle
import shutil

import numpy as np
import pytest
import soundfile
import zarr

import distmfcc
from distmfcc import JobError, StoreError, extract
from distmfcc.planning import tasks
from tests import oracle
from tests.support import (
    EXAMPLE_AUDIO,
    RATE,
    ROOT,
    assert_holds,
    assert_same_bits,
    encode,
    options_of,
    put,
    run_cli,
    run_job,
    speech,
    write_corpus,
)

BY_SPEAKER = {
    "features": {"preset": "mfcc-39", "cmvn": "mean-variance", "cmvn_scope": "speaker"},
    "speaker_pattern": "^[^/]+",
}


def test_every_store_has_its_mean_and_variance(tmp_path, device):
    write_corpus(tmp_path / "audio", 9)
    cluster = {"device": device}
    _, store = run_job(tmp_path / "audio", tmp_path / "out", features="mfcc-39", cluster=cluster)
    rows = np.concatenate(list(store)).astype(np.float64)
    np.testing.assert_allclose(store.mean, rows.mean(axis=0), rtol=1e-12, atol=1e-13)
    np.testing.assert_allclose(store.variance, rows.var(axis=0), rtol=1e-11)
    assert store.speakers is None


def test_statistics_do_not_depend_on_how_the_work_was_divided(tmp_path, device, monkeypatch):
    write_corpus(tmp_path / "audio", 40)
    cluster = {"device": device, "threads": 1}
    _, at_once = run_job(tmp_path / "audio", tmp_path / "a", cluster=cluster, **BY_SPEAKER)
    monkeypatch.setattr(tasks, "_MIN_TASK_BYTES", 1)
    cluster |= {"threads": 4, "batch_mib": 0.05}
    report, divided = run_job(tmp_path / "audio", tmp_path / "b", cluster=cluster, **BY_SPEAKER)
    assert report.tasks_by_worker.total() > 4
    assert_same_bits(divided.mean, at_once.mean)
    assert_same_bits(divided.variance, at_once.variance)
    assert_same_bits(np.concatenate(list(divided)), np.concatenate(list(at_once)))


@pytest.mark.parametrize(("scope", "cmvn"), [("speaker", "mean-variance"), ("global", "mean")])
def test_the_reader_normalises_before_the_deltas(tmp_path, device, scope, cmvn):
    corpus = write_corpus(tmp_path / "audio", 12)
    features = {"preset": "mfcc-39", "cmvn": cmvn, "cmvn_scope": scope}
    options = BY_SPEAKER | {"features": features, "cluster": {"device": device}}
    _, store = run_job(tmp_path / "audio", tmp_path / "out", **options)
    assert store.speakers == [clip_id.partition("/")[0] for clip_id in corpus]

    spec, extractor = options_of("mfcc-39", {"cmvn": cmvn}), store.extractor(device)
    static = [oracle.static_features(samples, RATE, spec) for samples in corpus.values()]
    group = zarr.open_group(store.path, mode="r")
    index = group[group.attrs["index"]]
    for i, (speaker, samples) in enumerate(zip(store.speakers, corpus.values(), strict=True)):
        others = zip(static, store.speakers, strict=True)
        population = np.concatenate(
            [y for y, name in others if scope == "global" or name == speaker]
        )
        expected = oracle.with_deltas(oracle.normalised(static[i], population, spec), spec)
        oracle.assert_close(store[i], expected)
        assert_same_bits(extractor(samples, RATE, speaker=speaker), store[i])

        rows, k = (
            group["features"][index["start"][i] :][: index["length"][i]],
            int(index["cmvn_group"][i]),
        )
        assert_same_bits(rows, extract(samples, RATE, "mfcc-39", device))
        assert_same_bits((rows - index["cmvn_shift"][k]) * index["cmvn_scale"][k], store[i])


def test_a_new_speaker_is_served_as_a_job_would_store_them(tmp_path, device):
    corpus = write_corpus(tmp_path / "audio", 8)
    _, store = run_job(
        tmp_path / "audio", tmp_path / "out", cluster={"device": device}, **BY_SPEAKER
    )
    served = store.extractor(device)(list(corpus.values())[:2], RATE, speaker="somebody else")
    assert_same_bits(served[1], store[1])
    with pytest.raises(JobError, match=r"Pass one of store\.speakers"):
        store.extractor(device)(speech(999), RATE)


def test_an_id_without_a_speaker_is_refused(tmp_path):
    write_corpus(tmp_path / "audio", 3)
    with pytest.raises(JobError, match=r"finds no speaker in the id 'speaker2/0002\.flac'"):
        run_job(tmp_path / "audio", tmp_path / "out", speaker_pattern="speaker([01])")
    assert not (tmp_path / "out").exists()


def test_statistics_stay_frozen_as_a_store_grows_until_they_are_refreshed(tmp_path):
    audio, options = tmp_path / "audio", BY_SPEAKER | {"audio": {"speeds": [1, 1.1]}}
    write_corpus(audio, 6)
    _, before = run_job(audio, tmp_path / "out", **options)
    for name in ("a newcomer/a.wav", "speaker1/0001a.wav"):
        put(audio / name, encode(speech(30_000) // 9))
    report, grown = run_job(audio, before.path, **options)
    _, fresh = run_job(audio, tmp_path / "fresh", **options)

    assert (report.decoded_on.total(), grown.ids, grown.speakers) == (4, fresh.ids, fresh.speakers)
    assert_same_bits(grown.mean, before.mean)
    for clip_id in before.ids:
        assert_same_bits(grown[clip_id], before[clip_id])
    assert_same_bits(grown["a newcomer/a.wav_sp1.1"], fresh["a newcomer/a.wav_sp1.1"])
    assert not np.allclose(grown["speaker1/0001a.wav"], fresh["speaker1/0001a.wav"], atol=0.1)

    job = distmfcc.Job(input=audio, output=before.path, cluster={"device": "cpu"}, **options)
    distmfcc.submit(job, refresh_stats=True).result()
    refreshed = distmfcc.open(before.path)
    assert_same_bits(refreshed.variance, fresh.variance)
    assert_same_bits(np.concatenate(list(refreshed)), np.concatenate(list(fresh)))
    for earlier in (before, pickle.loads(pickle.dumps(before))):
        assert len(earlier) == 12
        assert_same_bits(earlier[3], grown[before.ids[3]])


def test_a_cluster_grows_a_store_and_refreshes_its_statistics(tmp_path):
    write_corpus(tmp_path / "audio", 2)
    run_job(tmp_path / "audio", tmp_path / "out", features="kaldi-fbank")
    put(tmp_path / "audio/new.wav", encode(speech(9999)))
    job = "{input: audio, output: out, features: kaldi-fbank, cluster: {workers: 1, device: cpu}}"
    done = run_cli("submit", put(tmp_path / "job.yaml", job.encode()), "--refresh-stats")
    assert (done.returncode, "Statistics: gathered anew" in done.stdout) == (0, True), done.stderr
    store = distmfcc.open(tmp_path / "out")
    assert len(store) == 3
    np.testing.assert_allclose(store.mean, np.concatenate(list(store)).mean(0, np.float64))


def test_growth_tries_failed_files_again_and_forgets_those_that_are_gone(tmp_path):
    audio = tmp_path / "audio"
    corpus = write_corpus(audio, 3)
    for name in ("mended.wav", "removed.wav"):
        put(audio / name, b"")
    run_job(audio, tmp_path / "out")
    put(audio / "mended.wav", encode(speech(999)))
    assert list(run_job(audio, tmp_path / "out")[1].failures) == ["removed.wav"]
    (audio / "removed.wav").unlink()
    report, store = run_job(audio, tmp_path / "out")
    assert report.ok
    assert_holds(store, {"mended.wav": speech(999)} | corpus)


def test_a_store_of_format_1_opens_grows_and_gains_statistics(tmp_path):
    old = distmfcc.open(shutil.copytree(ROOT / "tests/stores/format-1", tmp_path / "old"))
    assert (old.ids, list(old.failures)) == (["question.wav", "yes.wav"], ["empty.wav"])
    times = zarr.open_array(old.path / "index-1/source_mtime_ns")[:].tolist()
    for clip_id, time in zip(old.ids, times, strict=True):
        [source] = EXAMPLE_AUDIO.rglob(clip_id)
        samples, _ = soundfile.read(source, dtype="int16")
        np.testing.assert_allclose(old[clip_id], old.extractor("cpu")(samples, RATE), atol=0.02)
        os.utime(put(tmp_path / "audio" / clip_id, source.read_bytes()), ns=(time, time))
    with pytest.raises(StoreError, match="--refresh-stats"):
        old.mean  # noqa: B018

    put(tmp_path / "audio/new.wav", encode(speech(9999)))
    done = run_cli("submit", "--input", tmp_path / "audio", "--output", old.path, "--refresh-stats")
    assert done.returncode == 0, done.stderr
    store = distmfcc.open(old.path)
    assert store.ids == ["new.wav", *old.ids]
    assert_same_bits(store["yes.wav"], old["yes.wav"])
    np.testing.assert_allclose(store.variance, np.concatenate(list(store)).var(0, np.float64))


def test_a_store_of_format_2_without_sources_opens_and_grows(tmp_path):
    """Version 0.3.0 wrote it."""
    old = distmfcc.open(shutil.copytree(ROOT / "tests/stores/format-2", tmp_path / "out"))
    assert (old.ids, old.speakers) == (["a/yes.wav", "a/yes.wav_sp1.1"], ["a", "a_sp1.1"])
    assert (old.sources, dict(old.columns)) == (None, {})
    source, time = (
        EXAMPLE_AUDIO / "en-us/yes.wav",
        zarr.open_array(old.path / "index-1/source_mtime_ns")[0],
    )
    samples, _ = soundfile.read(source, dtype="int16")
    np.testing.assert_allclose(old[0], distmfcc.extract(samples, RATE, device="cpu"), atol=0.02)
    os.utime(put(tmp_path / "audio/a/yes.wav", source.read_bytes()), ns=(0, int(time)))
    options = {name: old.options[name] for name in ("features", "speaker_pattern", "audio")}
    assert run_job(tmp_path / "audio", old.path, **options)[0].device is None

    put(tmp_path / "audio/b/new.wav", encode(speech(9999)))
    _, store = run_job(tmp_path / "audio", old.path, **options)
    assert store.sources == [str(tmp_path / "audio" / name.partition("_")[0]) for name in store.ids]
    assert store.speakers == [*old.speakers, "b", "b_sp1.1"]
    assert_same_bits(store[1], old[1])


def test_a_store_that_names_no_input_is_known_by_its_clips(tmp_path):
    """Version 0.4.0 wrote it."""
    old = distmfcc.open(shutil.copytree(ROOT / "tests/stores/format-2-segments", tmp_path / "out"))
    assert (old.ids, old.columns["text"]) == (["first", "second"], ["ye", "es"])
    assert list(old.failures) == ["late"]
    source = EXAMPLE_AUDIO / "en-us/yes.wav"
    samples, _ = soundfile.read(source, dtype="int16")
    np.testing.assert_allclose(old[1], extract(samples[4000:8000], RATE, device="cpu"), atol=0.02)

    time = int(zarr.open_array(old.path / "index-1/source_mtime_ns")[0])
    os.utime(put(tmp_path / "yes.wav", source.read_bytes()), ns=(0, time))
    rows = b"id,path,start,end\nthird,yes.wav,0.1,0.2\n"
    with pytest.raises(JobError, match="--append"):
        run_job(put(tmp_path / "clips.csv", rows), old.path)
    report, store = run_job(
        put(tmp_path / "clips.csv", rows + b"second,yes.wav,0.25,0.5"), old.path
    )
    assert (report.decoded_on.total(), report.changes.gone) == (1, ["first"])
    assert (store.ids, store.columns["text"]) == (["first", "third", "second"], ["ye", "", ""])
    for clip_id in old.ids:
        assert_same_bits(store[clip_id], old[clip_id])
