"""Segments give the bits of their own samples, by every route, and read no more than they need."""

import os

import numpy as np
import pytest
import soundfile

import distmfcc
from distmfcc.audio import codecs, recording
from distmfcc.audio.file import AudioFile, LocalFile
from distmfcc.audio.header import read_header
from distmfcc.audio.sections import find_section
from distmfcc.routes import gpu_sections, shard
from distmfcc.sources.segments import Rounding, new_segments, sample_bounds
from tests.flac_writer import random_stream
from tests.support import RATE, assert_same_bits, encode, put, run_job, speech

LONG = speech(100_000)
STEREO = np.c_[LONG, speech(100_000, start=50_000)]
BOUNDS = [(70_001, 90_000), (0, 9_001), (8_000, 30_000), (9_000, 10_000), (99_000, 100_000)]


def kaldi_folder(folder, recordings, segments):
    """A segment is an id, a recording, two sample numbers and perhaps a channel."""
    for name, content in recordings.items():
        put(folder / name, content)
    put(folder / "wav.scp", "".join(f"{name} {folder / name}\n" for name in recordings).encode())
    lines = [
        " ".join(map(str, [clip_id, name, first / RATE, end / RATE if end >= 0 else -1, *channel]))
        for clip_id, name, first, end, *channel in segments
    ]
    put(folder / "segments", "\n".join(lines).encode())
    return folder


def assert_are_excerpts(store, bench, expected):
    assert store.ids == list(expected)
    for clip_id, samples in expected.items():
        assert_same_bits(store[clip_id], bench.features(np.ascontiguousarray(samples))[0])


@pytest.fixture(params=["whole files", "sections", "long segments"])
def cluster(request, monkeypatch):
    if request.param != "whole files":
        monkeypatch.setattr(shard, "_SEGMENTED_BYTES", 0)
        monkeypatch.setattr(gpu_sections, "_GAP_BYTES", 5000)
    return {"threads": 2} | ({"batch_mib": 0.03} if request.param == "long segments" else {})


@pytest.mark.parametrize(
    ("rounding", "start", "extent", "expected"),
    [
        (Rounding.KALDI, 1.001, 2.0019, (16_016, 32_030)),
        (Rounding.KALDI, 0.00003125, 0.00009375, (1, 2)),
        (Rounding.NEMO, 1.001, 1.001, (16_015, 32_030)),
        (Rounding.LHOTSE, 1.001, 0.00003125 - 1e-15, (16_016, 16_017)),
        (Rounding.LHOTSE, 2.0, -1, (32_000, -1)),
    ],
)
def test_each_tool_rounds_in_its_own_way(rounding, start, extent, expected):
    bounds = sample_bounds(new_segments(1, start, extent, rounding), RATE)
    assert tuple(each.item() for each in bounds) == expected


def test_segments_in_any_order_of_any_format(tmp_path, engine_place, run_on, new_bench, cluster):
    contents = {
        "a.flac": encode(LONG, "FLAC"),
        "b.wav": encode(LONG),
        "c.wav": encode(LONG, subtype="ULAW"),
        "d.mp3": encode(LONG, "MP3", "MPEG_LAYER_III"),
        "e.sph": encode(LONG, "NIST"),
        "f.wav": encode(LONG, subtype="MS_ADPCM"),
    }
    segments = [
        (f"{i}-{name}", name, *bounds) for i, bounds in enumerate(BOUNDS) for name in contents
    ] + [(f"rest-{name}", name, 95_000, -1) for name in contents]
    folder = kaldi_folder(tmp_path / "data", contents, segments)
    report, store = run_on(engine_place, folder, tmp_path / "out", cluster)

    decoded = {name: soundfile.read(folder / name, dtype="float32")[0] for name in contents}
    expected = {i: decoded[name][a : b if b > 0 else None] for i, name, a, b in segments}
    assert_are_excerpts(store, new_bench(), expected)
    assert report.decoded_on["gpu"] == (0 if engine_place == "cpu" else 12)
    assert store.sources == [str(folder / segment[1]) for segment in segments]
    assert (store.durations * RATE).round().tolist() == [len(each) for each in expected.values()]


@pytest.mark.parametrize("container", ["FLAC", "NIST"])
def test_a_manifests_channel_overrides_the_jobs(
    tmp_path, engine_place, run_on, new_bench, cluster, container
):
    segments = [("b", "call", 500, 40_000, 1), ("a", "call", 0, 40_000, 0), ("m", "call", 9, 900)]
    folder = kaldi_folder(tmp_path / "data", {"call": encode(STEREO, container)}, segments)
    sides = {"b": STEREO[500:40_000, 1], "a": STEREO[:40_000, 0]}
    _, mixed = run_on(engine_place, folder, tmp_path / "mix", cluster)
    mean = (STEREO[9:900] / 32768).mean(axis=1).astype(np.float32)
    assert_are_excerpts(mixed, new_bench(), sides | {"m": mean})
    _, each = run_on(engine_place, folder, tmp_path / "each", cluster, audio={"channel": "each"})
    both = {"m_ch0": STEREO[9:900, 0], "m_ch1": STEREO[9:900, 1]}
    assert_are_excerpts(each, new_bench(), sides | both)


@pytest.mark.parametrize("container", ["FLAC", "NIST"])
def test_a_small_overshoot_is_clipped_and_misfits_fail_alone(
    tmp_path, engine_place, run_on, new_bench, cluster, container
):
    segments = [
        ("over", "a", 99_000, 108_000),
        ("far over", "a", 99_000, 108_001),
        ("long and over", "a", 0, 200_000),
        ("beyond", "a", 100_000, 101_000),
        ("no such side", "a", 0, 1000, 1),
        ("inside", "a", 1000, 2000),
    ]
    segments = [(name.replace(" ", "-"), *rest) for name, *rest in segments]
    folder = kaldi_folder(tmp_path / "data", {"a": encode(LONG, container)}, segments)
    _, store = run_on(engine_place, folder, tmp_path / "out", cluster)
    assert_are_excerpts(store, new_bench(), {"over": LONG[99_000:], "inside": LONG[1000:2000]})
    assert list(store.failures) == ["far-over", "long-and-over", "beyond", "no-such-side"]
    assert "ends at 6.750 s, but its recording ends at 6.250 s" in store.failures["far-over"]
    assert "starts at 6.250 s" in store.failures["beyond"]
    assert "last channel is 0" in store.failures["no-such-side"]


def test_damage_fails_only_the_segments_that_it_touches(
    tmp_path, engine_place, run_on, new_bench, cluster
):
    flac = encode(LONG, "FLAC")
    at = [flac.index(b"\xff\xf8\xc5\x08" + bytes([number])) for number in range(24)]
    contents = {
        "flipped": flac[: at[12] + 99] + bytes([flac[at[12] + 99] ^ 1]) + flac[at[12] + 100 :],
        "gap": flac[: at[12]] + flac[at[13] :],
        "cut": flac[: at[12] + 99],
    }
    parts = {"before": (100, 30_000), "across": (45_000, 55_000), "after": (70_000, 90_000)}
    segments = [(f"{name}-{part}", name, *parts[part]) for name in contents for part in parts]
    _, store = run_on(
        engine_place, kaldi_folder(tmp_path / "data", contents, segments), tmp_path / "out", cluster
    )
    assert list(store.failures) == ["flipped-across", "gap-across", "cut-across", "cut-after"]
    sound = {i: LONG[first:end] for i, _, first, end in segments if i not in store.failures}
    assert_are_excerpts(store, new_bench(), sound)


@pytest.mark.parametrize("container", ["FLAC", "WAV"])
@pytest.mark.usefixtures("decoding_here")
def test_only_what_is_needed_is_read(tmp_path, engine_place, run_on, monkeypatch, container):
    monkeypatch.setattr(shard, "_SEGMENTED_BYTES", 1 << 20)
    content = encode(np.tile(LONG, 60), container)
    folder = kaldi_folder(tmp_path / "data", {"a": content}, [("x", "a", 4_000_000, 4_010_000)])
    counts, pread, read_part = [], os.pread, LocalFile._read_part
    monkeypatch.setattr(os, "pread", lambda *at: counts.append(at[1]) or pread(*at))
    monkeypatch.setattr(
        LocalFile, "_read_part", lambda *at: counts.append(len(at[1])) or read_part(*at)
    )
    report, _ = run_on(engine_place, folder, tmp_path / "out")
    assert report.ok
    assert 10_000 < sum(counts) < len(content) / 8


@pytest.mark.parametrize("cluster", [{}, {"batch_mib": 0.03}])
@pytest.mark.usefixtures("decoding_here")
def test_a_stream_is_decoded_once_and_no_further_than_its_last_segment(
    tmp_path, monkeypatch, cluster
):
    decoded = []

    def counting(file):
        stream = codecs.open_stream(file)
        read = stream.read_into
        stream.read_into = lambda out: decoded.append(read(out)) or decoded[-1]
        return stream

    monkeypatch.setattr(recording, "open_stream", counting)
    segments = [(f"s{i}", "a", *bounds) for i, bounds in enumerate(BOUNDS[:-1])]
    folder = kaldi_folder(tmp_path / "data", {"a": encode(LONG, "OGG", "VORBIS")}, segments)
    assert run_job(folder, tmp_path / "out", cluster=cluster)[0].clips == 4
    assert sum(decoded) == 90_000


@pytest.mark.parametrize("seed", range(30))
def test_any_excerpt_of_any_flac(seed):
    random = np.random.default_rng(seed)
    stream = random_stream(random)
    content, count = bytes(stream), len(stream.samples)
    source = recording.Recording(AudioFile.of_bytes(content))
    source.read_header()
    for first, last in np.sort(random.integers(count, size=(8, 2))).tolist():
        samples = source.excerpt(first, last + 1, lambda: None)
        scale = 32768 if samples.dtype == np.int16 else 1
        np.testing.assert_array_equal(samples / scale, stream.floats[first : last + 1])


def test_a_cut_is_found_in_a_few_reads_though_the_bit_rate_jumps():
    content, reads = encode(np.r_[np.zeros(3_000_000, np.int16), np.tile(LONG, 30)], "FLAC"), []
    source = AudioFile(len(content), lambda size, at: reads.append(at) or content[at : at + size])
    header = read_header(source)
    for first in range(1234, 5_900_000, 250_000):
        reads.clear()
        section = find_section(source, header, first, first + 20_000)
        assert 0 <= first - section.start.sample < 4096
        assert 0 <= section.end.sample - first - 20_000 < 4096
        assert len(reads) < 60


def test_speakers_speeds_and_dither_follow_their_segments(tmp_path):
    segments = [("u1", "b", 0, 9000), ("u2", "a", 0, 7000), ("u3", "b", 20_000, 25_000)]
    recordings = {"a": encode(LONG), "b": encode(STEREO[:, 1], "FLAC")}
    folder = kaldi_folder(tmp_path / "data", recordings, segments)
    put(folder / "utt2spk", b"u1 x\nu2 y\nu3 x\n")
    put(folder / "text", "u1 one\nu2 twö\nu3 three\n".encode())
    features = {"preset": "kaldi-mfcc", "dither_lsb": 1, "cmvn": "mean", "cmvn_scope": "speaker"}
    options = {"features": features, "audio": {"speeds": [1, 1.1]}}
    _, store = run_job(folder, tmp_path / "out", **options)
    assert store.ids == ["u1", "u1_sp1.1", "u2", "u2_sp1.1", "u3", "u3_sp1.1"]
    assert store.speakers == ["x", "x_sp1.1", "y", "y_sp1.1", "x", "x_sp1.1"]
    assert store.columns["text"] == ["one", "one", "twö", "twö", "three", "three"]
    np.testing.assert_allclose(np.r_[store["u1"], store["u3"]].mean(axis=0), 0, atol=1e-4)

    alone = kaldi_folder(tmp_path / "alone", recordings, segments[1:2])
    put(alone / "utt2spk", b"u2 y\n")
    assert_same_bits(run_job(alone, tmp_path / "alone.zarr", **options)[1]["u2"], store["u2"])


def test_a_store_takes_new_segments_and_texts_and_redoes_changed_times(tmp_path):
    folder = kaldi_folder(tmp_path / "data", {"a": encode(LONG, "FLAC")}, [("old", "a", 0, 8000)])
    run_job(folder, tmp_path / "out")
    put(folder / "segments", b"new a 1 2\nold a 0 0.5\n")
    put(folder / "text", b"new hello\nold again\n")
    report, store = run_job(folder, tmp_path / "out")
    assert (report.decoded_on, store.ids) == ({"cpu": 1}, ["new", "old"])
    assert_same_bits(store["old"], distmfcc.extract(LONG[:8000], RATE, device="cpu"))
    assert_same_bits(store["new"], distmfcc.extract(LONG[RATE : 2 * RATE], RATE, device="cpu"))

    put(folder / "text", b"new hello\nold corrected\n")
    report, store = run_job(folder, tmp_path / "out")
    assert (report.hours_computed, store.columns["text"]) == (0, ["hello", "corrected"])
    for changed in (b"new a 1 2\nold a 0 0.6\n", b"new a 1 2\nold a 0 0.6 0\n"):
        put(folder / "segments", changed)
        report, store = run_job(folder, tmp_path / "out")
        assert (report.changes.added, report.changes.redone) == (0, 1)
        assert_same_bits(store["old"], distmfcc.extract(LONG[:9600], RATE, device="cpu"))


@pytest.mark.parametrize("error", [0, -1, 1, -60_000, 7000, None])
@pytest.mark.usefixtures("decoding_here")
def test_a_long_stream_is_right_whatever_length_it_claims(tmp_path, monkeypatch, error):
    claimed = 0 if error is None else len(LONG) + error
    spills, spill = [], recording.Recording.spill
    if error != 0:
        monkeypatch.setattr(recording.Recording, "likely_samples", lambda self: claimed)
    monkeypatch.setattr(recording.Recording, "spill", lambda *at: spills.append(spill(*at)))
    path = put(tmp_path / "a.mp3", encode(LONG, "MP3", "MPEG_LAYER_III"))
    _, store = run_job(path, tmp_path / "out", cluster={"batch_mib": 0.05})
    samples = soundfile.read(path, dtype="float32")[0]
    assert_same_bits(store[0], distmfcc.extract(samples, RATE, device="cpu"))
    assert len(spills) == (error != 0)


@pytest.mark.parametrize("repeats", [(1, 1), (8, 8), (2, 14), (14, 1)])
def test_no_segment_of_joined_flac_files_gets_the_others_audio(
    tmp_path, engine_place, run_on, monkeypatch, repeats
):
    monkeypatch.setattr(shard, "_SEGMENTED_BYTES", 0)
    joined = b"".join(encode(np.tile(STEREO[:, i], n), "FLAC") for i, n in enumerate(repeats))
    segments = [(f"s{at}", "a", at, at + 500) for at in range(9, repeats[0] * len(LONG), 49_000)]
    folder = kaldi_folder(tmp_path / "data", {"a": joined}, segments)
    _, store = run_on(engine_place, folder, tmp_path / "out")
    assert len(store.failures) == len(segments)
    assert all("joined" in reason for reason in store.failures.values())


def test_the_last_segment_of_a_flac_with_megabytes_of_padding(tmp_path):
    content = encode(LONG, "FLAC") + bytes(3 << 20)
    folder = kaldi_folder(tmp_path / "data", {"a": content}, [("end", "a", 90_000, 100_000)])
    expected = distmfcc.extract(LONG[90_000:], RATE, device="cpu")
    assert_same_bits(run_job(folder, tmp_path / "out")[1]["end"], expected)
