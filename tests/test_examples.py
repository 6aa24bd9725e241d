"""The examples in jobs/, each on a small corpus of the same shape as its real one."""

import os
import runpy
import shutil
import sys

import numpy as np
import pytest

import distmfcc
from tests.support import RATE, ROOT, assert_same_bits, encode, put, speech


@pytest.fixture
def run_example(tmp_path):
    def run(name, **replacements):
        text = (ROOT / "jobs" / name).read_text()
        for old, new in replacements.items():
            text = text.replace(f"YOUR-{old}", new)
        file = put(tmp_path / "jobs" / name, text.encode())
        job = distmfcc.Job.from_yaml(file, cluster={"device": "cpu"})
        assert distmfcc.submit(job).result(180).ok
        return distmfcc.open(job.output)

    return run


def on_cpu(samples, preset, rate=RATE):
    return distmfcc.extract(samples, rate, features=preset, device="cpu")


def test_librispeech(tmp_path, run_example):
    clips = {
        "train-clean-100/103/1240": 9000,
        "train-other-500/20/205": 7000,
        "dev-clean/84/1": 500,
    }
    for chapter, samples in clips.items():
        folder, name = tmp_path / "data/LibriSpeech" / chapter, "-".join(chapter.split("/")[1:])
        put(folder / f"{name}-0000.flac", encode(speech(samples), "FLAC"))
        put(folder / f"{name}.trans.txt", f"{name}-0000 SOME WORDS\n".encode())
    store = run_example("librispeech.yaml")
    speeds = ["_sp0.9", "", "_sp1.1"]
    assert store.ids == [f"{name}-0000{at}" for name in ("103-1240", "20-205") for at in speeds]
    assert store.speakers[1::3] == ["103", "20"]
    assert_same_bits(store["20-205-0000"], on_cpu(speech(7000), "lhotse-fbank"))


def test_common_voice(tmp_path, run_example):
    folder = tmp_path / "data/common-voice/en"
    for number, rate in [(1, 48_000), (2, 32_000)]:
        mp3 = encode(speech(rate), "MP3", "MPEG_LAYER_III", rate)
        put(folder / f"clips/common_voice_en_{number}.mp3", mp3)
    rows = ["client_id\tpath\tsentence_id\tsentence\tup_votes\tdown_votes\tage\tlocale\tsegment"]
    rows += [f'c{n}\tcommon_voice_en_{n}.mp3\ts{n}\t"No," {n}\t2\t0\t\ten\t' for n in (2, 1, 3)]
    put(folder / "train.tsv", "\n".join(rows).encode())
    store = run_example("common-voice.yaml")
    assert store.ids == ["common_voice_en_2", "common_voice_en_1"]
    assert store.columns["text"] == ['"No," 2', '"No," 1']
    assert [clip.shape for clip in store] == [on_cpu(speech(RATE), "whisper").shape] * 2
    assert list(store.failures) == ["common_voice_en_3"]


def test_a_kaldi_directory(tmp_path, run_example):
    put(tmp_path / "wav/call.wav", encode(speech(24_000), rate=8000))
    tables = {
        "wav.scp": "call wav/call.wav\n",
        "segments": "a-1 call 0 1\na-2 call 2 3\nb-1 call 1 2\n",
        "utt2spk": "a-1 a\na-2 a\nb-1 b\n",
        "text": "a-1 hello\na-2 bye\nb-1 yes\n",
    }
    for name, text in tables.items():
        put(tmp_path / "data/train" / name, text.encode())
    store = run_example("kaldi.yaml")
    assert (store.ids, store.speakers) == (["a-1", "a-2", "b-1"], ["a", "a", "b"])
    raw = on_cpu(speech(24_000)[8000:16_000], "kaldi-mfcc", 8000)
    np.testing.assert_allclose(store["b-1"], raw - raw.mean(0, np.float64), atol=1e-4)


def test_s3(run_example):
    pytest.importorskip("moto")
    from tests.servers import only_object_store

    with only_object_store() as server:
        corpora, features = server.new_bucket(), server.new_bucket()
        for key in ["calls/may/1.flac", "calls/may/1.wav", "other/2.flac"]:
            corpora.put(key, encode(speech(5000), "FLAC"))
        store = run_example("s3.yaml", CORPORA=corpora.name, FEATURES=features.name)
        assert store.ids == ["may/1.flac"]
        assert_same_bits(store[0], on_cpu(speech(5000), "kaldi-fbank"))
        assert "calls.zarr/zarr.json" in features.keys()  # noqa: SIM118


def test_the_script_goes_on_past_a_job_that_is_refused(tmp_path, monkeypatch, capsys):
    corpus = shutil.copytree(ROOT / "jobs/audio", tmp_path / "corpus")
    (corpus / "empty").mkdir()
    monkeypatch.setattr(sys, "argv", ["schedule.py", str(corpus), str(tmp_path / "out")])
    main = runpy.run_path(str(ROOT / "jobs/schedule.py"))["main"]
    assert main() == 1
    assert capsys.readouterr().err.endswith("Look at: empty\n")
    for accent in ("en-gb", "en-us"):
        store = distmfcc.open(tmp_path / f"out/{accent}.zarr")
        assert store.ids == sorted(os.listdir(corpus / accent))
    (corpus / "empty").rmdir()
    assert main() == 0
