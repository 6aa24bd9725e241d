"""The sizes that options give at one sample rate, and the refusal of those that cannot work."""

import itertools

from distmfcc.dsp.framing import WHISPER_SECONDS, Framing, ms_to_samples
from distmfcc.dsp.mel import absolute_hz, vtln_knots
from distmfcc.errors import JobError
from distmfcc.options import FeatureOptions, FrameOptions, MelOptions

_SMALLEST_FFT, _LARGEST_FFT = 64, 8192
_POWERS = itertools.product(range(1, 14), range(8), range(6))
FFT_SIZES = sorted(
    size for a, b, c in _POWERS if _SMALLEST_FFT <= (size := 2**a * 3**b * 5**c) <= _LARGEST_FFT
)


def check_rate(options: FeatureOptions, sample_rate: int) -> None:
    if (required := options.required_rate_hz) not in (None, sample_rate):
        raise JobError(
            f"audio.sample_rate: these features are defined at {required:,} Hz only, not at "
            f"{sample_rate:,}. Set it to {required}, and the audio is resampled."
        )


def framing_of(frame: FrameOptions, sample_rate: int) -> Framing:
    length = _in_samples(frame, "length", sample_rate, 2, _LARGEST_FFT)
    hop = _in_samples(frame, "hop", sample_rate, 1, length)
    min_extent = WHISPER_SECONDS * sample_rate if frame.framing == "whisper" else 0
    return Framing(length, hop, frame.framing, frame.padding, min_extent)


def fft_size_of(options: FeatureOptions, frame_length: int, sample_rate: int) -> int:
    wanted, place = options.spectrum.fft_size, "features.spectrum.fft_size"
    if wanted is None:
        return max(_SMALLEST_FFT, 1 << (frame_length - 1).bit_length())
    if wanted not in FFT_SIZES:
        nearest = sorted(sorted(FFT_SIZES, key=lambda size: abs(size - wanted))[:2])
        raise JobError(
            f"{place}: {wanted} is not an even size from 64 to 8,192 whose factors are 2, 3 and 5. "
            f"The nearest are {nearest[0]} and {nearest[1]}."
        )
    needs_whole_frames = options.frame.remove_dc or options.energy == "raw"
    if wanted < frame_length and (needs_whole_frames or not options.spectrum.truncate_frames):
        enough = next(size for size in FFT_SIZES if size >= frame_length)
        raise JobError(
            f"{place}: {wanted} does not hold a frame of {frame_length:,} samples at "
            f"{sample_rate:,} Hz"
            + ", which frame.remove_dc and a raw energy need" * options.spectrum.truncate_frames
            + f". Choose {enough} or more, or shorten the frame."
        )
    return wanted


def check_band(mel: MelOptions, sample_rate: int) -> None:
    low, high = mel.low_hz, absolute_hz(mel.high_hz, sample_rate)
    if high > sample_rate / 2:
        raise JobError(
            f"features.mel.high_hz: {high:g} Hz is above half the sample rate. "
            f"Choose {sample_rate / 2:g} or less, or leave it out."
        )
    if low + 1 > high:
        raise JobError(
            f"features.mel.low_hz: {low:g} Hz leaves no room below the top of the band, "
            f"{high:g} Hz. Lower it, or raise mel.high_hz."
        )
    cutoffs = mel.vtln_low_hz, absolute_hz(mel.vtln_high_hz, sample_rate)
    _, first_bend, second_bend, _ = vtln_knots(mel, sample_rate)
    is_in_order = low < cutoffs[0] and first_bend < second_bend and cutoffs[1] < high
    if mel.vtln_warp != 1 and not is_in_order:
        raise JobError(
            f"features.mel.vtln_warp: the cut-offs, {cutoffs[0]:g} and {cutoffs[1]:g} Hz, must lie "
            f"well apart inside the band of {low:g} to {high:g} Hz. "
            "Change mel.vtln_low_hz or mel.vtln_high_hz."
        )


def _in_samples(frame: FrameOptions, size: str, sample_rate: int, least: int, most: int) -> int:
    milliseconds: float | None = getattr(frame, f"{size}_ms")
    samples: int = getattr(frame, f"{size}_samples")
    given, unit = f"{size}_samples: it is {samples}", ""
    if milliseconds is not None:
        samples = ms_to_samples(milliseconds, sample_rate, frame.rounding)
        given = f"{size}_ms: {milliseconds:g} ms is {samples:,} samples at {sample_rate:,} Hz"
        unit = ", in milliseconds,"
    if not least <= samples <= most:
        limit = f"the frame's {most:,}" if size == "hop" else f"{most:,}"
        raise JobError(
            f"features.frame.{given}. Choose a {size}{unit} from {least} to {limit} samples."
        )
    return samples
