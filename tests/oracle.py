"""The features in float64, from dense matrices and the textbook formulas.

It shares no code with the package. It takes the same option names, flattened.
"""

import math

import numpy as np

MFCC_12 = {
    "kind": "mfcc",
    "sample_scale": 32768,
    "frame.length_ms": 32,
    "frame.hop_ms": 16,
    "frame.framing": "cover",
    "frame.preemphasis": 0.97,
    "frame.window": "hamming",
    "spectrum.fft_size": None,
    "spectrum.kind": "power",
    "spectrum.divide_by_fft_size": True,
    "mel.bands": 40,
    "mel.low_hz": 0,
    "mel.high_hz": None,
    "mel.scale": "htk",
    "mel.triangles": "bins",
    "mel.unit_area": False,
    "log.floor": 2.0**-52,
    "log.floor_rule": "zeros",
    "log.kind": "20log10",
    "cepstra.first": 1,
    "cepstra.count": 12,
    "cepstra.norm": "ortho",
    "cepstra.lifter": 0,
    "cmvn": "mean",
}

MAX_ERROR = 2e-2
MAX_RELATIVE_ERROR = 3e-5
"""What float32 may cost `mfcc-12` on speech and noise: in any value, and in the Frobenius norm."""


def to_mel(hz, scale):
    if scale == "htk":
        return 2595 * np.log10(1 + hz / 700)
    above = 15 + 27 * np.log(np.maximum(hz, 1000) / 1000) / math.log(6.4)
    return np.where(hz < 1000, hz * 0.015, above)


def to_hz(mel, scale):
    if scale == "htk":
        return 700 * (10 ** (mel / 2595) - 1)
    return np.where(mel < 15, mel / 0.015, 1000 * 6.4 ** ((mel - 15) / 27))


def cut(signal, length, hop, framing):
    if framing == "snip":
        count = max(0, 1 + (len(signal) - length) // hop)
    else:
        count = 1 + max(0, math.ceil((len(signal) - length) / hop)) if len(signal) else 0
    padded = np.pad(signal, (0, length + hop))
    return padded[hop * np.arange(count)[:, None] + np.arange(length)]


def window(kind, length):
    return {
        "hamming": np.hamming(length),
        "hann": np.hanning(length + 1)[:-1],
        "povey": np.hanning(length) ** 0.85,
        "rectangular": np.ones(length),
    }[kind]


def mel_matrix(spec, rate, fft_size):
    scale = spec["mel.scale"]
    low, high = to_mel(np.array([spec["mel.low_hz"], spec["mel.high_hz"] or rate / 2]), scale)
    mels = np.linspace(low, high, spec["mel.bands"] + 2)
    hz = to_hz(mels, scale)
    k = np.arange(fft_size // 2 + 1.0)
    axis, knots = {
        "hz": (k * rate / fft_size, hz),
        "mel": (to_mel(k * rate / fft_size, scale), mels),
        "bins": (k, np.floor((fft_size + 1) * hz / rate)),
    }[spec["mel.triangles"]]
    weights = np.zeros((spec["mel.bands"], len(k)))
    for row, left, peak, right in zip(weights, knots, knots[1:], knots[2:], strict=False):
        up, down = (left <= axis) & (axis < peak), (peak <= axis) & (axis < right)
        row[up] = (axis[up] - left) / (peak - left)
        row[down] = (right - axis[down]) / (right - peak)
    return weights * (2 / (hz[2:] - hz[:-2]))[:, None] if spec["mel.unit_area"] else weights


def dct_matrix(spec):
    bands, lifter = spec["mel.bands"], spec["cepstra.lifter"]
    c = spec["cepstra.first"] + np.arange(spec["cepstra.count"])[:, None]
    rows = np.cos(np.pi * c * (np.arange(bands) + 0.5) / bands)
    if spec["cepstra.norm"] == "ortho":
        rows *= np.sqrt(np.where(c == 0, 1, 2) / bands)
    return rows * (1 + lifter / 2 * np.sin(np.pi * c / lifter)) if lifter else rows


def features(samples, rate, changes=None):
    """(frames, dims) of int16 samples, or of floats in [-1, 1]."""
    spec = MFCC_12 | (changes or {})
    assert len(spec) == len(MFCC_12), "unknown option"
    x = samples.astype(np.float64) * spec["sample_scale"]
    x /= 32768 if samples.dtype == np.int16 else 1
    x[1:] -= spec["frame.preemphasis"] * x[:-1]
    length, hop = (int(spec[f"frame.{key}_ms"] * rate + 500) // 1000 for key in ("length", "hop"))
    fft_size = spec["spectrum.fft_size"] or max(64, 1 << (length - 1).bit_length())
    frames = cut(x, length, hop, spec["frame.framing"]) * window(spec["frame.window"], length)
    spectrum = np.abs(np.fft.rfft(frames, fft_size)) ** (1 + (spec["spectrum.kind"] == "power"))
    spectrum /= fft_size if spec["spectrum.divide_by_fft_size"] else 1
    mel = spectrum @ mel_matrix(spec, rate, fft_size).T
    mel[mel == 0 if spec["log.floor_rule"] == "zeros" else mel < spec["log.floor"]] = spec[
        "log.floor"
    ]
    gains = {"20log10": 20, "10log10": 10, "log10": 1, "ln": math.log(10)}
    y = gains[spec["log.kind"]] * np.log10(mel)
    y = y @ dct_matrix(spec).T if spec["kind"] == "mfcc" else y
    return y - y.mean(axis=0) if spec["cmvn"] == "mean" and len(y) else y


def assert_close(actual, expected):
    """Returns the largest and the relative error."""
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    error = np.abs(actual - expected)
    assert error.max(initial=0) <= MAX_ERROR
    # Silence and single frames are all zero once the mean is gone, so they have no relative error.
    size = np.linalg.norm(expected)
    relative = np.linalg.norm(error) / size if size > 1e-6 else 0.0
    assert relative <= MAX_RELATIVE_ERROR
    return error.max(initial=0), relative
