"""Whole jobs whose files are decoded by the kernels, on the host and on a real card."""

import numpy as np
import pytest

from distmfcc.store import layout, writer
from tests import oracle
from tests.flac_writer import random_stream
from tests.support import RATE, assert_same_bits, encode, put, run_job, speech, write_corpus
from tests.test_audio import FLAC, MONO, REFUSED, WHOLE, flac_declaring


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def run_on_gpu(request, tmp_path, run_on):
    place = request.getfixturevalue("host_device") if request.param == "host" else "gpu"
    return lambda **cluster: run_on(place, tmp_path / "audio", tmp_path / "gpu.zarr", cluster)


def test_a_job_of_small_batches_matches_the_oracle(tmp_path, run_on_gpu):
    corpus = write_corpus(tmp_path / "audio", 12)
    report, store = run_on_gpu(batch_mib=0.05, streams=2, threads=3)
    assert report.decoded_on == {"gpu": 12}
    for clip_id, samples in corpus.items():
        oracle.assert_close(store[clip_id], oracle.features(samples, RATE))


@pytest.mark.parametrize("chunk_bytes", [48, 400, 5000])
def test_the_gpus_checksums_are_stored(tmp_path, run_on_gpu, monkeypatch, chunk_bytes):
    """Small chunks make a batch large enough to be written as it is."""
    monkeypatch.setattr(layout, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(layout, "_CHUNKS_PER_SHARD", 8)
    counts, write = [], writer.write_shard
    monkeypatch.setattr(writer, "write_shard", lambda *at: (counts.append(len(at[3])), write(*at)))
    clip = speech(40_000)
    put(tmp_path / "audio/a.flac", encode(clip, "FLAC"))
    _, store = run_on_gpu()
    assert counts[0] >= 2
    oracle.assert_close(store[0], oracle.features(clip, RATE))


def test_both_devices_store_and_refuse_the_same_files(tmp_path, run_on_gpu):
    contents = WHOLE | {name: content for name, (content, _) in REFUSED.items()}
    contents["mu-law"] = encode(MONO, subtype="ULAW")
    contents["32 bits"] = bytes(random_stream(np.random.default_rng(0), depth=32))
    for name, content in contents.items():
        put(tmp_path / f"audio/{name}.wav", content)
    report, store = run_on_gpu(threads=2)
    on_cpu, cpu_store = run_job(tmp_path / "audio", tmp_path / "cpu.zarr")

    assert store.ids == cpu_store.ids
    assert report.failures == on_cpu.failures
    assert len(report.failures) == len(REFUSED)
    assert report.decoded_on == {"gpu": len(WHOLE) - 1, "cpu": 3}  # one FLAC has zeros behind it
    assert f"Decoded: {len(WHOLE) - 1} on the GPU, 3 on the CPU" in str(report)
    assert on_cpu.decoded_on == {"cpu": len(WHOLE) + 2}
    for name in WHOLE:
        assert_same_bits(store[f"{name}.wav"], store["FLAC.wav"])


def test_clips_that_outgrow_a_batch(tmp_path, run_on_gpu):
    long, silent = speech(70_000), np.zeros(70_000, np.int16)
    clips = {
        "a.flac": (FLAC, MONO),
        "long.flac": (encode(long, "FLAC"), long),
        "long.wav": (encode(long), long),
        "long, of unknown length.flac": (flac_declaring(0, encode(long, "FLAC")), long),
        "silent.flac": (encode(silent, "FLAC"), silent),
        **{f"short {i}.flac": (encode(silent[:40_000], "FLAC"), silent[:40_000]) for i in range(3)},
    }
    for name, (content, _) in clips.items():
        put(tmp_path / "audio" / name, content)
    put(tmp_path / "audio/long and cut.flac", encode(long, "FLAC")[:-9])
    report, store = run_on_gpu(batch_mib=0.04, threads=1)
    assert report.decoded_on == {"gpu": len(clips)}
    assert list(store.failures) == ["long and cut.flac"]
    for name, (_, samples) in clips.items():
        oracle.assert_close(store[name], oracle.features(samples, RATE))
