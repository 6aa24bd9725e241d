"""The presets and their options give the numbers of the tools that they follow.

The oracle is held to the tools too, because the kernels are held to the oracle.
"""

import functools

import numpy as np
import pytest

import distmfcc
from distmfcc.presets import PRESETS
from tests import oracle, peers
from tests.peers import PEERS
from tests.support import RATE, as_float, encode, nested, options_of, put, resampled, speech

pytestmark = pytest.mark.filterwarnings(
    "ignore:At least one mel filterbank has all zero values",
    "ignore::DeprecationWarning:(audioread|lhotse|python_speech_features)",
)

AT_ANY_RATE = [name for name, preset in PRESETS.items() if not preset.options.required_rate_hz]
KALDI = ["kaldi-mfcc", "kaldi-fbank"]


def noise(samples):
    return np.random.default_rng(samples).normal(0, 3000, samples).astype(np.int16)


def speech_and_noise():
    return [speech(32_000), as_float(speech(20_011, start=70_000)), noise(24_001)]


def tool_of(preset, rate=RATE, **options):
    pytest.importorskip(PEERS[preset].module)
    return functools.partial(PEERS[preset].features, rate=rate, **options)


def kaldi_in_torchaudio(name, **options):
    torch = pytest.importorskip("torch")
    compute = getattr(pytest.importorskip("torchaudio.compliance.kaldi"), name)

    def tool(samples):
        waveform = torch.from_numpy(peers.scaled(samples, 32768, np.float64))[None]
        return compute(waveform, energy_floor=0, **options).numpy()

    return tool


@pytest.fixture
def assert_matches(device):
    """Both `extract` and the oracle give a tool's frames, within the preset's limits."""

    def check(tool, preset, changes=None, clips=None, rate=RATE):
        features, limits = {"preset": preset, **nested(changes or {})}, oracle.TOLERANCES[preset]
        for clip in speech_and_noise() if clips is None else clips:
            expected = tool(clip)
            oracle.assert_close(distmfcc.extract(clip, rate, features, device), expected, limits)
            exact = oracle.features(clip, rate, options_of(preset, changes))
            oracle.assert_close(exact.astype(np.float32), expected, limits)

    return check


def test_every_preset_has_a_tool_and_limits():
    assert PEERS.keys() == PRESETS.keys() == oracle.TOLERANCES.keys()


@pytest.mark.parametrize("preset", PRESETS)
def test_speech_and_noise(assert_matches, preset):
    assert_matches(tool_of(preset), preset)


@pytest.mark.parametrize("preset", PRESETS)
def test_librispeech(assert_matches, recordings, preset):
    tool = tool_of(preset)
    clips = [samples for samples, _ in peers.read_clips(recordings / "librispeech").values()]
    assert clips
    assert_matches(tool, preset, clips=clips)


@pytest.mark.parametrize("preset", PRESETS)
def test_digital_silence_within_speech(assert_matches, preset):
    clip = np.concatenate([speech(8000), np.zeros(8000, np.int16), speech(8000, start=30_000)])
    assert_matches(tool_of(preset), preset, clips=[clip])


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
@pytest.mark.parametrize("preset", AT_ANY_RATE)
def test_other_rates(assert_matches, preset, rate):
    assert_matches(tool_of(preset, rate), preset, rate=rate)


@pytest.mark.parametrize("rate", [RATE, 22_050, 44_100])
@pytest.mark.parametrize("preset", KALDI)
def test_edges_that_are_not_snipped(assert_matches, preset, rate, device):
    tool = tool_of(preset, rate, snip_edges=False)
    clips = [*speech_and_noise(), *map(speech, [79, 80, 239, 240, 399])]
    features = {"preset": preset, "frame": {"snip_edges": False}}
    for clip, actual in zip(clips, distmfcc.extract(clips, rate, features, device), strict=True):
        oracle.assert_close(actual, tool(clip), oracle.TOLERANCES[preset])
    assert_matches(tool, preset, {"frame.framing": "kaldi-mid"}, clips, rate)


@pytest.mark.parametrize(
    ("window", "in_kaldi"),
    [
        ("hamming", "hamming"),
        ("hann", "hann"),
        ("hann-symmetric", "hanning"),
        ("blackman", "blackman"),
        ("rectangular", "rectangular"),
    ],
)
def test_windows(assert_matches, window, in_kaldi):
    tool = tool_of("kaldi-fbank", window_type=in_kaldi)
    assert_matches(tool, "kaldi-fbank", {"frame.window": window})


@pytest.mark.parametrize("warp", [0.88, 1.12])
@pytest.mark.parametrize("preset", KALDI)
def test_vocal_tract_length_warp(assert_matches, preset, warp):
    name = preset.removeprefix("kaldi-")
    tool = kaldi_in_torchaudio(name, vtln_warp=warp, use_energy=name == "mfcc")
    assert_matches(tool, preset, {"mel.vtln_warp": warp})


def test_log_spectrogram(assert_matches):
    changes = {"kind": "log-spectrogram", "energy": "raw"}
    assert_matches(kaldi_in_torchaudio("spectrogram"), "kaldi-fbank", changes)


@pytest.mark.parametrize("reach", [None, 1, 5])
def test_repeat_deltas(assert_matches, reach):
    delta, static = pytest.importorskip("python_speech_features").delta, tool_of("psf-mfcc")

    def tool(samples):
        rows = static(samples)
        slopes = delta(rows, reach or 2)
        return np.hstack([rows, slopes, delta(slopes, reach or 2)])

    changes = {"deltas.order": 2, "deltas.rule": "repeat", "deltas.reach_frames": reach}
    assert_matches(tool, "psf-mfcc", changes, [*speech_and_noise(), speech(400), speech(700)])


@pytest.mark.parametrize("reach", [None, 2])
def test_savgol_deltas(assert_matches, reach):
    delta, static = pytest.importorskip("librosa").feature.delta, tool_of("librosa-mfcc")
    width = {"width": 2 * reach + 1} if reach else {}

    def tool(samples):
        rows = static(samples)
        return np.hstack([rows, *(delta(rows, order=n, axis=0, **width) for n in (1, 2, 3))])

    changes = {"deltas.order": 3, "deltas.rule": "savgol", "deltas.reach_frames": reach}
    nine_frames = speech(8 * 512)
    assert_matches(tool, "librosa-mfcc", changes, [*speech_and_noise(), nine_frames])


@pytest.mark.parametrize(("frames", "min_frames"), [(600, 100), (51, 20), (50, 80)])
@pytest.mark.parametrize("cmvn", ["mean", "mean-variance"])
@pytest.mark.parametrize("center", [False, True], ids=["before", "centred"])
def test_sliding_cmvn(assert_matches, center, cmvn, frames, min_frames):
    torch, torchaudio = pytest.importorskip("torch"), pytest.importorskip("torchaudio")
    static = tool_of("kaldi-mfcc")

    def tool(samples):
        # Its running sums drift in float32.
        rows = torch.from_numpy(static(samples)).double()
        return torchaudio.functional.sliding_window_cmn(
            rows, frames, min_frames, center, norm_vars=cmvn == "mean-variance"
        ).numpy()

    changes = {
        "cmvn": cmvn,
        "cmvn_scope": "sliding",
        "cmvn_window.frames": frames,
        "cmvn_window.min_frames": min_frames,
        "cmvn_window.center": center,
    }
    assert_matches(tool, "kaldi-mfcc", changes, [speech(8 * RATE), speech(8000), noise(24_001)])


def limits_after_resampling(preset, device):
    """The CPU runs soxr itself. The GPU sums hundreds of its taps in float32, which adds noise."""
    return np.multiply(oracle.TOLERANCES[preset], 2 if device == "gpu" else 1)


@pytest.mark.parametrize("rate", [22_050, 44_100, 48_000])
@pytest.mark.parametrize("preset", PRESETS)
def test_downsampling_matches_soxr(device, preset, rate):
    tool = tool_of(preset)
    for clip in speech_and_noise():
        actual = distmfcc.extract(clip, rate, preset, device, resample_to=RATE)
        expected = tool(resampled(clip, rate))
        oracle.assert_close(actual, expected, limits_after_resampling(preset, device))


def test_upsampling_matches_soxr_in_the_bands_that_hold_sound(device):
    """The others hold only the resampler's rounding noise, which no two runs of it share."""
    tool, starting_below_4_khz = tool_of("kaldi-fbank"), np.s_[:, :18]
    for clip in speech_and_noise():
        actual = distmfcc.extract(clip, 8000, "kaldi-fbank", device, resample_to=RATE)
        expected = tool(resampled(clip, 8000))
        oracle.assert_close(
            actual[starting_below_4_khz],
            expected[starting_below_4_khz],
            oracle.TOLERANCES["kaldi-fbank"],
        )


@pytest.mark.parametrize(
    ("rate", "samples", "frames"),
    [
        pytest.param(48_000, 60_000, np.s_[:], id="whole ratio"),
        pytest.param(48_000, 60_001, np.s_[:-2], id="librosa rounds the length up with a zero"),
        pytest.param(44_100, 44_100, np.s_[3:], id="soxr starts without zeros before"),
        pytest.param(22_050, 30_001, np.s_[3:-2], id="both"),
    ],
)
@pytest.mark.parametrize("preset", ["kaldi-mfcc", "lhotse-fbank", "librosa-mfcc", "whisper"])
def test_downsampling_matches_librosa_load(device, tmp_path, preset, rate, samples, frames):
    """But for the frames that overlap the few samples at each end where the two differ."""
    librosa, tool, clip = pytest.importorskip("librosa"), tool_of(preset), speech(samples)
    loaded, _ = librosa.load(put(tmp_path / "clip.wav", encode(clip, rate=rate)), sr=RATE)
    actual = distmfcc.extract(clip, rate, preset, device, resample_to=RATE)
    oracle.assert_close(
        actual[frames], tool(loaded)[frames], limits_after_resampling(preset, device)
    )
