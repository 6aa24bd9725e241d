"""Recordings that are cut into pieces give the bits that they give whole."""

import threading
import time
import tracemalloc
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

from distmfcc.audio import sections
from distmfcc.dsp import resampling
from distmfcc.engines.helpers import Helpers
from distmfcc.routes.long import LongRecording
from distmfcc.store import layout
from tests.decoding import Decoder, unit_floats
from tests.support import RATE, as_float, assert_same_bits, encode, put, run_job, speech
from tests.test_audio import flac_declaring, frame_start, with_flipped_bit

# Short frames give many rows for little work.
SMALL = {"frame": {"length_samples": 60, "hop_samples": 50}, "spectrum": {"fft_size": 64}}
SLIDING = {"cmvn": "mean-variance", "cmvn_scope": "sliding", "cmvn_window": {"frames": 300}}
CASES = {
    "top_db, CMVN and deltas": SMALL
    | {
        "preset": "torchaudio-mfcc",
        "mel": {"bands": 10},
        "cepstra": {"count": 6},
        "log": {"top_db": 30},
        "energy": "raw",
        "cmvn": "mean-variance",
        "deltas": {"order": 2},
    },
    "sliding CMVN and dither": SMALL
    | SLIDING
    | {
        "preset": "lhotse-fbank",
        "mel": {"bands": 8},
        "dither_lsb": 1,
        "deltas": {"order": 1, "rule": "savgol"},
    },
}


@pytest.fixture
def compare(tmp_path, run_on, monkeypatch, decoding_here):
    """Runs a job with large and with small batches, and returns the second."""
    monkeypatch.setattr(resampling, "SEGMENT_SAMPLES", 2000)
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 320)  # several shards for a clip
    pieces, keep = [], LongRecording.keep
    monkeypatch.setattr(LongRecording, "keep", lambda *given: pieces.append(keep(*given)))

    def run(place, batch_mib, **options):
        _, whole = run_on(place, tmp_path / "audio", tmp_path / "whole", **options)
        assert not pieces
        small = {"batch_mib": batch_mib, "threads": 3, "streams": 2}
        report, cut = run_on(place, tmp_path / "audio", tmp_path / "cut", small, **options)
        assert len(pieces) >= 3 * len(list((tmp_path / "audio").iterdir()))
        assert (cut.ids, cut.failures) == (whole.ids, whole.failures)
        for actual, expected in zip(cut, whole, strict=True):
            assert_same_bits(actual, expected)
        assert_same_bits(cut.mean, whole.mean)
        assert_same_bits(cut.variance, whole.variance)
        return report, cut

    return run


@pytest.mark.parametrize("features", CASES.values(), ids=CASES)
def test_what_looks_across_frames(tmp_path, compare, engine_place, features):
    clip = speech(110_001)
    clip[:30_000] //= 20
    put(tmp_path / "audio/long.flac", encode(clip, "FLAC"))
    report, store = compare(engine_place, 0.1, features=features)
    assert report.decoded_on == {"cpu" if engine_place == "cpu" else "gpu": 1}
    assert len(list(store.path.glob("features/c/*/0"))) > 1


def test_resampling_speeds_and_channels(tmp_path, compare, engine_place):
    stereo = np.c_[speech(30_001), speech(30_001, start=70_000)]
    put(tmp_path / "audio/long.wav", encode(stereo, subtype="PCM_24", rate=24_000))
    features = SMALL | {"mel": {"bands": 13}, "dither_lsb": 1}
    audio = {"speeds": [1, 1.5], "channel": "each", "sample_rate": 8000}
    assert len(compare(engine_place, 0.06, features=features, audio=audio)[1]) == 4


def test_whisper_mirrors_the_true_end(tmp_path, compare, device):
    put(tmp_path / "audio/long.flac", encode(speech(45 * RATE + 7), "FLAC"))
    compare(device, 0.5, features="whisper")


def test_every_decoder_of_the_cpu(tmp_path, compare, device):
    mono = speech(90_001)
    for name, content in {
        "mu-law": encode(mono, subtype="ULAW"),
        "adpcm": encode(np.c_[mono, mono[::-1]], subtype="IMA_ADPCM"),
        "float": encode(as_float(mono), subtype="FLOAT", rate=44_100),
        "stereo": encode(np.c_[mono, mono[::-1]], "FLAC", "PCM_24"),
        "unknown length": flac_declaring(0, encode(mono, "FLAC")),
        "plain": encode(mono),
    }.items():
        put(tmp_path / f"audio/{name}.wav", content)
    assert len(compare(device, 0.04)[1]) == 6


def test_damage_anywhere_fails_the_clip_and_stores_none_of_it(tmp_path, run_on, engine_place):
    flac, floats = encode(speech(20 * 4096), "FLAC"), as_float(speech(40_000))
    floats[35_000] = np.inf
    at = [frame_start(number, flac) for number in range(20)]
    bad = {
        "flipped bit": (with_flipped_bit(flac, at[17] + 999), "damaged|decoded"),
        "frame missing": (flac[: at[10]] + flac[at[11] :], "damaged"),
        "frames repeated": (flac[: at[15]] + flac[at[5] :], "damaged"),
        "infinite": (encode(floats, subtype="FLOAT"), "sample 35,000 is inf"),
    }
    for name, (content, _) in bad.items():
        put(tmp_path / f"audio/{name}.wav", content)
    _, store = run_on(engine_place, tmp_path / "audio", tmp_path / "out", {"batch_mib": 0.05})
    assert not store.ids
    assert not list(store.path.glob("features/c/*/0"))
    for name, (_, reasons) in bad.items():
        assert any(reason in store.failures[f"{name}.wav"] for reason in reasons.split("|"))


def test_a_large_flac_in_a_batch_is_decoded_in_sections(tmp_path, host_device, monkeypatch):
    monkeypatch.setattr(sections, "SECTION_BYTES", 9000)
    clip = speech(60_000)
    flac = encode(clip, "FLAC")
    contents = flac, with_flipped_bit(flac, len(flac) // 2), encode(np.c_[clip, clip], "FLAC")
    paths = [put(tmp_path / str(number), each) for number, each in enumerate(contents)]
    cuts, find = [], sections._regular_cuts
    monkeypatch.setattr(sections, "_regular_cuts", lambda *at: cuts.append(find(*at)) or cuts[-1])
    mono, damaged, mixed = Decoder(host_device)(paths)
    assert min(map(len, cuts)) > 5
    assert_same_bits(mono, unit_floats(clip))
    assert_same_bits(mixed, unit_floats(clip))
    assert damaged is None


@pytest.mark.usefixtures("decoding_here")
def test_memory_does_not_grow_with_a_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 4096)
    peaks = []
    for minutes in (0.1, 5, 20):
        clip = put(tmp_path / f"{minutes}.wav", encode(speech(int(minutes * 60 * RATE))))
        cluster = {"batch_mib": 1, "threads": 1}
        tracemalloc.start()
        run_job(clip, tmp_path / str(minutes), features="whisper", cluster=cluster)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_helpers_share_items_keep_their_order_and_pass_on_errors():
    def thread_of(item):
        time.sleep(0.002)
        return 100 // (item + 1), threading.get_ident()

    with ThreadPool(3) as pool:
        helpers = Helpers(pool.apply_async, 3)
        [values, threads] = zip(*helpers.map(thread_of, range(48)), strict=True)
        assert list(values) == [100 // (item + 1) for item in range(48)]
        assert len(set(threads)) > 1
        with pytest.raises(ZeroDivisionError):
            helpers.for_each(thread_of, range(30, -9, -1))
        every_thread_at_once = pool.map(
            lambda _: len(list(helpers.map(thread_of, range(9)))), "abc"
        )
        assert every_thread_at_once == [9, 9, 9]
