"""Exported cuts. The first tests need no Lhotse."""

import functools
import os
import pickle
import shutil

import numpy as np
import pytest

import distmfcc
from distmfcc import JobError, StoreError
from distmfcc.integrations.exports import pins
from tests.exporting import OLD_STORES, command, json_lines, with_index, write_calls
from tests.support import assert_same_bits, encode, put, run_job, run_python, speech, write_corpus


def exported(store, folder):
    done = distmfcc.export(store, folder, "lhotse", overwrite=True)
    return {cut["id"]: cut for cut in json_lines(done.path)}


def load(cut, start=0, stop=None):
    features = cut["features"]
    return pins.read_pinned(features["storage_path"], features["storage_key"], start, stop)


def test_a_cut_of_a_segment_at_another_speed(calls, tmp_path):
    cuts = exported(calls, tmp_path)
    assert list(cuts) == [each for each in calls.ids if not each.startswith("tiny")]
    for clip_id, cut in cuts.items():
        assert_same_bits(load(cut), calls[clip_id])
        assert_same_bits(load(cut, 90, 10_000), calls[clip_id][90:])
    cut, recording = cuts["b one_ch1_sp0.8"], f"{calls.sources[0]}_sp0.8"
    del cut["features"]["storage_key"]
    times = {"start": 0.625, "duration": 1.25}
    supervision = {"id": cut["id"], "recording_id": recording, "start": 0, "duration": 1.25}
    supervision |= {"channel": 1, "text": "two\nlines $5", "speaker": "ann_ch1_sp0.8"}
    supervision |= {"language": "en", "gender": "female", "custom": {"mood": "calm"}}
    features = {"type": "kaldi-fbank", "num_frames": 125, "num_features": 80, "frame_shift": 0.01}
    features |= {"sampling_rate": 16_000, "recording_id": recording, "channels": 1, **times}
    features |= {"storage_type": "distmfcc", "storage_path": str(calls.path)}
    parts = {"channel": 1, "supervisions": [supervision], "features": features}
    assert cut == {"type": "MonoCut", "id": cut["id"], **times, **parts}
    [plain] = cuts["a_ch0"]["supervisions"]
    assert (plain["text"], plain["channel"], "custom" in plain) == ("", 0, False)


def test_more_clips_than_a_chunk_of_the_index_holds(calls, tmp_path):
    ids = list(map(str, range(17_000)))
    store = with_index(calls, tmp_path / "store", ids, text=ids)
    for chosen in store, store.subset(positions=range(16_999, 99, -1)):
        cuts = exported(chosen, tmp_path)
        assert [cut["supervisions"][0]["text"] for cut in cuts.values()] == chosen.ids
        assert_same_bits(load(cuts["16501"]), store["16501"])


def test_cuts_of_a_subset(calls, tmp_path):
    subset = calls.subset(positions=[6, 9, 1])
    cuts = exported(subset, tmp_path)
    assert list(cuts) == subset.ids[::2]
    for clip_id, cut in cuts.items():
        assert_same_bits(load(cut), calls[clip_id])


def test_recordings_of_whole_files_and_of_kaldi_segments(audio, output, tmp_path):
    put(audio / "a.wav", encode(np.stack([speech(8000)] * 2, axis=1)))
    options = {"features": "lhotse-fbank", "audio": {"channel": "each", "speeds": [1.25]}}
    cuts = exported(run_job(audio, output, **options)[1], tmp_path).values()
    places = [(cut["features"]["recording_id"], cut["channel"], cut["duration"]) for cut in cuts]
    assert [cut["supervisions"][0]["text"] for cut in cuts] == ["", ""]
    assert places == [("a.wav_sp1.25", 0, 0.4), ("a.wav_sp1.25", 1, 0.4)]

    put(tmp_path / "data/wav.scp", f"rec {audio}/a.wav\n".encode())
    put(tmp_path / "data/segments", b"utt rec 0.1 0.3 1\n")
    store = run_job(tmp_path / "data", tmp_path / "kaldi.zarr", **options)[1]
    [cut] = exported(store, tmp_path).values()
    assert (cut["features"]["recording_id"], cut["channel"], cut["start"]) == (
        "rec_sp1.25",
        1,
        0.08,
    )


@pytest.mark.parametrize(
    ("features", "kind"),
    [
        ({"preset": "kaldi-fbank", "frame": {"snip_edges": False}}, "kaldi-fbank"),
        ({"preset": "kaldi-mfcc", "frame": {"snip_edges": False}}, "distmfcc-unmixable"),
        ({"preset": "lhotse-fbank", "cmvn": "mean"}, "distmfcc-unmixable"),
        ({"preset": "lhotse-fbank", "log": {"kind": "log10"}}, "distmfcc-unmixable"),
        ("kaldi-fbank", None),
        ("whisper", None),
    ],
)
def test_which_options_pass(audio, output, tmp_path, features, kind):
    write_corpus(audio, 3)
    store = run_job(audio, output, features=features)[1]
    if kind:
        for cut in exported(store, tmp_path).values():
            frames = (round(cut["duration"] * 16_000) + 80) // 160
            assert (cut["features"]["type"], cut["features"]["num_frames"]) == (kind, frames)
    else:
        with pytest.raises(JobError, match=r"other counts.*lhotse-fbank"):
            exported(store, tmp_path)


def test_a_refusal_writes_nothing(tmp_path):
    done = command("export", OLD_STORES[0].with_name("format-1"), "--output", tmp_path / "c.jsonl")
    assert (done.exit_code, "lhotse-fbank" in done.stderr, os.listdir(tmp_path)) == (2, True, [])


def test_cuts_give_their_own_rows_or_an_error_whatever_becomes_of_the_store(
    audio, output, tmp_path
):
    def assert_lost(*ids):
        for clip_id, cut in cuts.items():
            if clip_id in ids:
                with pytest.raises(StoreError, match="Export the cuts again"):
                    load(cut)
            else:
                assert_same_bits(load(cut), first[clip_id])

    # With more threads, a clip may come to lie where it lay before, and is then rightly read.
    run = functools.partial(run_job, audio, output, cluster={"threads": 1})
    for number, name in enumerate("bcd"):
        put(audio / f"{name}.wav", encode(speech(8000, 9000 * number)))
    store = run(features="lhotse-fbank")[1]
    cuts, first = exported(store, tmp_path), dict(zip(store.ids, store, strict=True))
    put(audio / "a.wav", encode(speech(8000, 50_000)))
    put(audio / "c.wav", encode(speech(8000, 70_000), subtype="PCM_24"))
    run(features="lhotse-fbank")
    assert_lost()

    [place] = [each for each in pins._opened if each[0] == str(output)]
    pins._opened[place] = pins.Pins.open(*place)
    distmfcc.tidy(output)  # under a reader that has not read yet
    assert_same_bits(load(cuts["d.wav"]), first["d.wav"])
    assert_lost("c.wav")

    shutil.rmtree(output)  # the same state, rows and lengths, for other clips
    run(features="lhotse-fbank")
    assert_lost(*cuts)
    shutil.rmtree(output)
    (audio / "a.wav").unlink()
    run(features={"preset": "lhotse-fbank", "mel": {"low_hz": 300}})
    assert_lost(*cuts)


def test_a_process_opens_a_store_once(calls, tmp_path, monkeypatch):
    first, second, *_ = exported(calls, tmp_path).values()
    load(first)
    monkeypatch.delattr(pins.Pins, "open")
    assert_same_bits(load(second), calls[1])


@pytest.fixture
def cut_set(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    pytest.importorskip("distmfcc.integrations.lhotse")

    def of(store):
        path = distmfcc.export(store, tmp_path / f"{store.path.stem}.jsonl.gz").path
        cuts = lhotse.load_manifest(path)
        lhotse.validate(cuts, read_data=True)
        return cuts

    return of


@pytest.mark.parametrize("changes", [{}, {"cmvn": "mean", "deltas": {"order": 1}}])
def test_truncated_padded_and_joined_cuts(cut_set, tmp_path, changes):
    options = {"features": {"preset": "lhotse-fbank", **changes}, "audio": {"speeds": [0.9]}}
    store = run_job(write_calls(tmp_path), tmp_path / "s.zarr", allow_failures=1, **options)[1]
    (one, two), (first, second, _) = cut_set(store), store
    assert_same_bits(two.truncate(offset=0.25, duration=0.5).load_features(), second[25:75])
    assert_same_bits(two.truncate(offset=1.0).load_features(), second[100:])
    right = one.pad(num_frames=200).load_features()
    left = one.pad(num_frames=200, direction="left").load_features()
    joined = one.append(two).pad(duration=4).append(one).load_features()
    for actual in right[:111], left[-111:], joined[:111], joined[400:]:
        np.testing.assert_allclose(actual, first, atol=1e-3)
    np.testing.assert_allclose(joined[111 : 111 + len(second)], second, atol=1e-3)
    for padding in right[111:], left[:89], joined[111 + len(second) : 400]:
        np.testing.assert_allclose(padding, np.log(1e-10), atol=1)
    if changes:
        for snr in None, 10:
            with pytest.raises(ValueError, match="lhotse-fbank"):
                two.mix(one, snr=snr).load_features()


def test_noise_from_another_store(calls, cut_set, audio, output):
    put(audio / "hiss.wav", encode(np.random.default_rng(0).normal(0, 0.1, 16_000)))
    noise = run_job(audio, output, features="lhotse-fbank")[1]
    cuts, noise_cuts = cut_set(calls), cut_set(noise)
    from lhotse.dataset import CutMix, K2SpeechRecognitionDataset

    mix = CutMix(noise_cuts, snr=10, p=1, random_mix_offset=False)
    batch = K2SpeechRecognitionDataset(cut_transforms=[mix])[cuts.subset(first=1)]
    voice, hiss = np.exp(calls[0]), np.exp(noise[0])
    expected = np.log(voice + hiss * voice.mean() / hiss.mean() / 10)
    np.testing.assert_allclose(batch["inputs"][0], expected, atol=1e-3)


_TRAINING = """
import sys, lhotse, torch, distmfcc
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset
from distmfcc.integrations.lhotse import register

store, cuts = distmfcc.open(sys.argv[1]), lhotse.load_manifest_lazy(sys.argv[2])
next(iter(cuts)).load_features()
for method in "fork", "spawn":
    for batch in torch.utils.data.DataLoader(
        K2SpeechRecognitionDataset(return_cuts=True),
        sampler=DynamicBucketingSampler(cuts, max_duration=5, num_buckets=2),
        batch_size=None, num_workers=1, worker_init_fn=register, multiprocessing_context=method,
    ):
        labels = batch["supervisions"]
        for rows, cut, text in zip(batch["inputs"], labels["cut"], labels["text"], strict=True):
            assert (rows[: cut.num_frames].numpy() == store[cut.id]).all()
            assert text == store.metadata(cut.id)["columns"]["text"]
            print(cut.id)
"""


def test_forked_and_spawned_data_loader_workers(calls, cut_set, tmp_path):
    ids = list(cut_set(calls).ids) * 2
    done = run_python("-c", _TRAINING, calls.path, tmp_path / "calls.jsonl.gz")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, sorted(ids)), done.stderr


@pytest.mark.parametrize("change", ["audio", "dtype"])
def test_cuts_notice_a_store_that_was_made_again_with_the_same_rows(
    audio, output, tmp_path, change
):
    clip = put(audio / "a.wav", encode(speech(8000)))
    store = run_job(audio, output, features="lhotse-fbank")[1]
    [cut], pickled = exported(store, tmp_path).values(), pickle.dumps(store)
    load(cut)
    shutil.rmtree(output)
    if change == "audio":
        os.utime(put(clip, encode(speech(8000, 50_000))), (1, 1))
    dtype = "float16" if change == "dtype" else "float32"
    run_job(audio, output, features="lhotse-fbank", store={"dtype": dtype})
    for _ in ("a running process", "a new one"):
        with pytest.raises(StoreError, match="Export the cuts again"):
            load(cut)
        pins._opened.clear()
    with pytest.raises(StoreError, match="not the store that was pickled"):
        pickle.loads(pickled)


def test_a_column_named_position(audio, output, tmp_path):
    rows = ["id,path,position"]
    for number in range(2):  # the second run is an update
        put(audio / f"{number}.wav", encode(speech(8000, 9000 * number)))
        rows.append(f"c{number},{number}.wav,{1 - number}")
        manifest = put(audio / "clips.csv", "\n".join(rows).encode())
        store = run_job(manifest, output, features="lhotse-fbank")[1]
    cuts = exported(store, tmp_path)
    assert [cut["supervisions"][0]["custom"]["position"] for cut in cuts.values()] == ["1", "0"]
    for clip_id, cut in cuts.items():
        assert_same_bits(load(cut), store[clip_id])
