"""Samples that are already on the GPU: our kernels beside flashmel and torchaudio."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.corpus import RATE
from benchmarks.peers import torchaudio_features
from distmfcc.audio.batch import CLIP_COLUMNS, Encoding, aligned
from distmfcc.engines.base import Capacity
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.presets import PRESETS
from tests import oracle
from tests.bench import recipe_of
from tests.support import options_of

LARGE_BATCH = 4096, 12.0
SMALL_BATCHES = [(800, 4.0), (16_384, 1.0)]
"""Clips in a batch, and their mean seconds."""

MEL_SIZES = [
    (512, 512, 256, 40),
    (512, 400, 160, 80),
    (400, 400, 160, 80),
    (400, 400, 160, 128),
    (2048, 2048, 512, 128),
]
"""FFT size, frame, hop and filters."""

Rates = NDArray[np.float64]

_QUEUED = 8
_LOG_MEL_LIMITS = oracle.TOLERANCES["lhotse-fbank"]


def median_seconds(run_and_wait: Callable[[], object], repeats: int = 21) -> float:
    """By the host's clock, so preparing and launching count."""
    times = []
    for _ in range(repeats + 2):
        started = time.perf_counter()
        run_and_wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times[2:])


def batches_per_second(launch: Callable[[], object], wait: Callable[[], object]) -> Rates:
    """One at a time, and queued back to back, so that preparing one overlaps running the last."""

    def rate(count: int, repeats: int) -> float:
        def run_and_wait() -> None:
            for _ in range(count):
                launch()
            wait()

        return count / median_seconds(run_and_wait, repeats)

    return np.array([rate(1, 11), rate(_QUEUED, 3)])


def our_frames_per_second(
    options: dict[str, Any],
    limits: tuple[float, float],
    encoding: Encoding,
    clips: int,
    seconds: float,
) -> Rates:
    """A ragged batch, from half to one and a half times the mean length. All kernels count."""
    import cupy

    from distmfcc.engines.gpu.card import Card, Span

    recipe, columns = recipe_of(options), np.zeros(clips, CLIP_COLUMNS)
    columns["samples"] = np.random.default_rng(0).uniform(0.5, 1.5, clips) * seconds * RATE
    columns["size"], columns["encoding"] = columns["samples"] * encoding.dtype.itemsize, encoding
    slots = aligned(columns["size"])
    columns["offset"], columns["rate"] = slots.cumsum() - slots, RATE
    noise = cupy.random.default_rng(0).random(int(slots.sum()) // encoding.dtype.itemsize, "f4")
    samples = ((noise - 0.5) * (20_000 if encoding is Encoding.INT16 else 1)).astype(encoding.dtype)
    data = Span(samples.data.ptr, samples.nbytes, samples)
    cupy.cuda.Device().synchronize()

    offset, _, count, *_ = columns[-1].tolist()
    expected = oracle.features(samples[offset // samples.itemsize :][:count].get(), RATE, options)
    engine = GpuEngine(Card(sleeps=False), recipe, Capacity(len(data)), streams=1)
    with engine.lane() as lane:
        rows, layout = engine.launch(lane, data, columns)
        actual = lane.fetch(rows[-4 * expected.size :], np.float32).reshape(expected.shape)
        oracle.assert_close(actual, expected, limits)
        launch = partial(engine.launch, lane, data, columns)
        return layout.rows * batches_per_second(launch, lane.stream.wait)


def peer_frames_per_second(peer: Any, clips: int, seconds: float, is_short: bool = False) -> Rates:
    """Clips of one length, which is a peer's best case."""
    import torch

    samples = torch.randn(clips, int(seconds * RATE), device="cuda") * 0.1
    samples = (samples * 32768).short() if is_short else samples
    frames: int = clips * peer(samples).shape[-1]
    rates = frames * batches_per_second(partial(peer, samples), torch.cuda.synchronize)
    torch.cuda.empty_cache()
    return rates


def like_flashmel(fft_size: int, length: int, hop: int, bands: int) -> dict[str, Any]:
    """Its work, and a logarithm too."""
    sizes = {"spectrum.fft_size": fft_size, "frame.length_samples": length, "mel.bands": bands}
    rest = {"frame.hop_samples": hop, "kind": "log-mel", "log.kind": "ln", "log.top_db": None}
    return dict(options_of("torchaudio-mfcc", sizes | rest))


def compare_with_flashmel() -> None:
    import flashmel

    _print_heading("FFT, frame, hop, filters", "flashmel")
    for sizes in MEL_SIZES:
        names = ("n_fft", "win_length", "hop_length", "n_mels")
        peer = flashmel.MelSpectrogram(**dict(zip(names, sizes, strict=True)))
        best = np.maximum(
            *(peer_frames_per_second(peer, *LARGE_BATCH, short) for short in (False, True))
        )
        label = ", ".join(map(str, sizes))
        _print_row(label, best, like_flashmel(*sizes), _LOG_MEL_LIMITS, LARGE_BATCH)
    print()


def compare_with_torchaudio() -> None:
    _print_heading("Preset", "torchaudio")
    cases = [(name, LARGE_BATCH) for name in PRESETS] + [("mfcc-12", b) for b in SMALL_BATCHES]
    for name, batch in cases:
        peer = peer_frames_per_second(torchaudio_features(name), *batch)
        label = f"`{name}`" + ", {:,} clips of {:g} s".format(*batch) * (batch != LARGE_BATCH)
        _print_row(label, peer, options_of(name), oracle.TOLERANCES[name], batch)
    print()


def _print_heading(first: str, peer: str) -> None:
    print(f"| {first} | {peer} | int16 | float32 | Queued: {peer} | int16 | float32 |")
    print("| --- " * 7 + "|")


def _print_row(
    label: str,
    peer: Rates,
    options: dict[str, Any],
    limits: tuple[float, float],
    batch: tuple[int, float],
) -> None:
    encodings = Encoding.INT16, Encoding.FLOAT32
    ours = [our_frames_per_second(options, limits, encoding, *batch) for encoding in encodings]
    cells = [label]
    for theirs, *our_rates in zip(peer, *ours, strict=True):
        cells += [f"{theirs / 1e6:,.0f}"]
        cells += [f"{rate / 1e6:,.0f} ({rate / theirs:.2f}x)" for rate in our_rates]
    print(f"| {' | '.join(cells)} |", flush=True)
