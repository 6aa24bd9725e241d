"""The features in float64, from dense matrices and the textbook formulas.

It shares no code with the package. It takes the same option names, flattened.
"""

import math

import numpy as np

MFCC_12 = {
    "kind": "mfcc",
    "required_rate_hz": None,
    "sample_scale": 32768,
    "dither_lsb": 0,
    "frame.length_ms": 32,
    "frame.length_samples": None,
    "frame.hop_ms": 16,
    "frame.hop_samples": None,
    "frame.rounding": "half-up",
    "frame.framing": "cover",
    "frame.padding": "zero",
    "frame.remove_dc": False,
    "frame.preemphasis": 0.97,
    "frame.preemphasis_scope": "signal",
    "frame.window": "hamming",
    "spectrum.fft_size": None,
    "spectrum.truncate_frames": False,
    "spectrum.kind": "power",
    "spectrum.divide_by_fft_size": True,
    "mel.bands": 40,
    "mel.low_hz": 0,
    "mel.high_hz": None,
    "mel.scale": "htk",
    "mel.triangles": "bins",
    "mel.unit_area": False,
    "mel.vtln_warp": 1,
    "mel.vtln_low_hz": 100,
    "mel.vtln_high_hz": -500,
    "log.floor": 2.0**-52,
    "log.floor_rule": "zeros",
    "log.kind": "20log10",
    "log.top_db": None,
    "log.scale": 1,
    "log.offset": 0,
    "cepstra.first": 1,
    "cepstra.count": 12,
    "cepstra.norm": "ortho",
    "cepstra.lifter": 0,
    "energy": "none",
    "cmvn": "mean",
    "cmvn_scope": "utterance",
    "cmvn_window.frames": 600,
    "cmvn_window.center": False,
    "cmvn_window.min_frames": 100,
    "deltas.order": 0,
    "deltas.rule": "repeat",
    "deltas.reach_frames": None,
}

TOLERANCES = {
    "mfcc-12": (2e-2, 3e-5),
    "mfcc-39": (2e-3, 5e-6),
    "kaldi-mfcc": (3e-2, 6e-5),
    "kaldi-fbank": (8e-3, 1e-5),
    "lhotse-fbank": (1e-2, 1.5e-5),
    "librosa-mfcc": (4e-3, 4e-6),
    "torchaudio-mfcc": (4e-3, 1e-5),
    "psf-mfcc": (2e-3, 6e-6),
    "whisper": (2e-4, 6e-6),
    "whisper-128": (3e-4, 6e-6),
}
"""What float32 may cost on speech and noise: in any value, and in the Frobenius norm."""

RESAMPLED_TOLERANCE = (0.5, 1e-3)
"""Against soxr and then the oracle. Two float32 filters differ by 1e-6 of the signal, which is much
for the bands that resampling has all but emptied."""


def to_mel(hz, scale):
    if scale == "htk":
        return 2595 * np.log10(1 + hz / 700)
    above = 15 + 27 * np.log(np.maximum(hz, 1000) / 1000) / math.log(6.4)
    return np.where(hz < 1000, hz * 0.015, above)


def to_hz(mel, scale):
    if scale == "htk":
        return 700 * (10 ** (mel / 2595) - 1)
    return np.where(mel < 15, mel / 0.015, 1000 * 6.4 ** ((mel - 15) / 27))


def in_samples(spec, size, rate):
    half = 500 * (spec["frame.rounding"] == "half-up")
    return spec[f"frame.{size}_samples"] or int(spec[f"frame.{size}_ms"] * rate + half) // 1000


def cut(signal, length, hop, spec, rate):
    n, rule = len(signal), spec["frame.framing"]
    centred = -math.ceil(length / 2)
    extent = max(n, 30 * rate) if rule == "whisper" else n
    count, start = {
        "snip": (max(0, 1 + (n - length) // hop), 0),
        "cover": (1 + max(0, math.ceil((n - length) / hop)), 0),
        "kaldi-mid": ((n + hop // 2) // hop, hop // 2 - length // 2),
        "lhotse-mid": ((n + hop // 2) // hop, -((length - hop) // 2)),
        "center": (1 + n // hop, centred),
        "whisper": (min(extent // hop, math.ceil((n - centred) / hop)), centred),
    }[rule]
    if not n:
        return np.zeros((0, length))
    mode = spec["frame.padding"].replace("zero", "constant")
    padded = np.pad(np.pad(signal, (0, extent - n)), 2 * length, mode)
    return padded[2 * length + start + hop * np.arange(count)[:, None] + np.arange(length)]


def window(kind, length):
    return {
        "hamming": np.hamming(length),
        "hamming-periodic": np.hamming(length + 1)[:-1],
        "hann": np.hanning(length + 1)[:-1],
        "hann-symmetric": np.hanning(length),
        "povey": np.hanning(length) ** 0.85,
        "blackman": np.blackman(length),
        "rectangular": np.ones(length),
    }[kind]


def warped(hz, spec, rate, low, high):
    factor, cutoff = spec["mel.vtln_warp"], spec["mel.vtln_high_hz"]
    first = spec["mel.vtln_low_hz"] * max(1, factor)
    second = (cutoff if cutoff > 0 else rate / 2 + cutoff) * min(1, factor)
    below = low + (first / factor - low) / (first - low) * (hz - low)
    above = high + (high - second / factor) / (high - second) * (hz - high)
    return np.where(hz < first, below, np.where(hz < second, hz / factor, above))


def mel_matrix(spec, rate, fft_size):
    scale, low, high = spec["mel.scale"], spec["mel.low_hz"], spec["mel.high_hz"] or 0
    high = high if high > 0 else rate / 2 + high
    mels = np.linspace(*to_mel(np.array([low, high]), scale), spec["mel.bands"] + 2)
    hz = to_hz(mels, scale)
    if spec["mel.vtln_warp"] != 1:
        hz = warped(hz, spec, rate, low, high).clip(low, high)
        mels = to_mel(hz, scale)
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


def floored(energy, spec):
    is_low = energy == 0 if spec["log.floor_rule"] == "zeros" else energy < spec["log.floor"]
    return np.where(is_low, spec["log.floor"], energy)


def static_features(samples, rate, spec):
    x = samples.astype(np.float64) * spec["sample_scale"]
    x /= 32768 if samples.dtype == np.int16 else 1
    factor, per_frame = spec["frame.preemphasis"], spec["frame.preemphasis_scope"] == "frame"
    if not per_frame:
        x[1:] -= factor * x[:-1]
    length, hop = in_samples(spec, "length", rate), in_samples(spec, "hop", rate)
    frames = cut(x, length, hop, spec, rate)
    if spec["frame.remove_dc"]:
        frames = frames - frames.mean(axis=1, keepdims=True)
    energy = (frames**2).sum(axis=1)
    if per_frame:
        frames = frames - factor * np.hstack([frames[:, :1], frames[:, :-1]])

    fft_size = spec["spectrum.fft_size"] or max(64, 1 << (length - 1).bit_length())
    power = 1 + (spec["spectrum.kind"] == "power")
    spectrum = np.abs(np.fft.rfft(frames * window(spec["frame.window"], length), fft_size)) ** power
    spectrum /= fft_size if spec["spectrum.divide_by_fft_size"] else 1
    has_energy = spec["energy"] != "none"
    if spec["kind"] == "log-spectrogram":
        bands = floored(spectrum[:, has_energy:], spec)
    else:
        bands = floored(spectrum @ mel_matrix(spec, rate, fft_size).T, spec)
    if spec["log.top_db"]:
        bands = np.maximum(bands, bands.max(initial=0) * 10 ** (-spec["log.top_db"] * power / 20))
    gains = {"20log10": 20, "10log10": 10, "log10": 1, "ln": math.log(10)}
    y = gains[spec["log.kind"]] * np.log10(bands) * spec["log.scale"] + spec["log.offset"]
    y = (y @ dct_matrix(spec).T)[:, has_energy:] if spec["kind"] == "mfcc" else y
    energy = spectrum.sum(axis=1) if spec["energy"] == "spectrum" else energy
    return np.column_stack([np.log(floored(energy, spec)), y]) if has_energy else y


def normalised(y, population, spec, floor=1e-20):
    spread = np.sqrt(np.maximum(population.var(axis=0), floor))
    return (y - population.mean(axis=0)) / (spread if spec["cmvn"] == "mean-variance" else 1)


def sliding_window(t, count, spec):
    size = spec["cmvn_window.frames"]
    if spec["cmvn_window.center"]:
        start = max(0, min(t - size // 2, count - size))
        return slice(start, start + size)
    end = max(t + 1, spec["cmvn_window.min_frames"])
    return slice(max(0, max(0, t - size) - max(0, end - count)), end)


def with_deltas(y, spec):
    rule, t = spec["deltas.rule"], np.arange(len(y))
    reach = spec["deltas.reach_frames"] or (4 if rule == "savgol" else 2)
    steps = np.arange(-reach, reach + 1.0)
    slope, taps, blocks = steps / (steps @ steps), np.ones(1), [y]

    def filtered(rows, taps, centres):
        around = centres[:, None] + np.arange(len(taps)) - len(taps) // 2
        return np.einsum("tjd,j->td", rows[around.clip(0, len(y) - 1)], taps)

    for order in range(1, spec["deltas.order"] + 1):
        taps = np.convolve(taps, slope)
        if rule == "savgol":
            fit = math.factorial(order) * np.polyfit(steps, np.eye(len(steps)), order)[0]
            centres = t.clip(reach, len(y) - 1 - reach) if len(y) > 2 * reach else t
            blocks.append(filtered(y, fit, centres))
        else:
            blocks.append(
                filtered(y, taps, t) if rule == "kaldi" else filtered(blocks[-1], slope, t)
            )
    return np.hstack(blocks)


def features(samples, rate, changes=None):
    """(frames, dims) of int16 samples, or of floats in [-1, 1]. Dither is left out."""
    spec = MFCC_12 | (changes or {})
    assert len(spec) == len(MFCC_12), "unknown option"
    y = static_features(samples, rate, spec)
    if len(y) and spec["cmvn_scope"] == "sliding":
        windows = [sliding_window(t, len(y), spec) for t in range(len(y))]
        y = np.array([normalised(y[t], y[seen], spec, 1e-10) for t, seen in enumerate(windows)])
    elif len(y) and spec["cmvn"] != "none":
        y = normalised(y, y, spec)
    return with_deltas(y, spec)


def errors(actual, expected):
    """The largest and the relative error."""
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    error, size = np.abs(actual - expected), np.linalg.norm(expected)
    # Silence and single frames are all zero once the mean is gone, so they have no relative error.
    return error.max(initial=0), np.linalg.norm(error) / size if size > 1e-6 else 0.0


def assert_close(actual, expected, limits=TOLERANCES["mfcc-12"]):
    largest, relative = errors(actual, expected)
    assert largest <= limits[0]
    assert relative <= limits[1]
    return largest, relative
