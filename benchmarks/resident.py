"""Samples that are already on the GPU: our kernels beside flashmel and torchaudio."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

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

_LOG_MEL_LIMITS = oracle.TOLERANCES["lhotse-fbank"]


def median_seconds(run_and_wait: Callable[[], object], repeats: int = 21) -> float:
    """By the host's clock, so preparing and launching count."""
    times = []
    for _ in range(repeats + 2):
        started = time.perf_counter()
        run_and_wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times[2:])


def our_frames_per_second(
    options: dict[str, Any],
    limits: tuple[float, float],
    encoding: Encoding,
    clips: int,
    seconds: float,
) -> float:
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

        def run_and_wait() -> None:
            engine.launch(lane, data, columns)
            lane.stream.wait()

        return layout.rows / median_seconds(run_and_wait)


def peer_frames_per_second(peer: Any, clips: int, seconds: float, is_short: bool = False) -> float:
    """Clips of one length, which is a peer's best case."""
    import torch

    samples = torch.randn(clips, int(seconds * RATE), device="cuda") * 0.1
    samples = (samples * 32768).short() if is_short else samples
    frames: int = clips * peer(samples).shape[-1]
    rate = frames / median_seconds(lambda: (peer(samples), torch.cuda.synchronize()), 11)
    torch.cuda.empty_cache()
    return rate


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
        best = max(peer_frames_per_second(peer, *LARGE_BATCH, short) for short in (False, True))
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
    print(f"| {first} | {peer} | distmfcc, int16 | distmfcc, float32 |\n| --- | --- | --- | --- |")


def _print_row(
    label: str,
    peer: float,
    options: dict[str, Any],
    limits: tuple[float, float],
    batch: tuple[int, float],
) -> None:
    encodings = Encoding.INT16, Encoding.FLOAT32
    ours = [our_frames_per_second(options, limits, encoding, *batch) for encoding in encodings]
    cells = " | ".join(f"{rate / 1e6:,.0f} ({rate / peer:.2f}x)" for rate in ours)
    print(f"| {label} | {peer / 1e6:,.0f} | {cells} |", flush=True)
