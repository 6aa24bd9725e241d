"""`mfcc-12` on samples that are already on the GPU, beside torchaudio."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.corpus import RATE
from benchmarks.peers import torchaudio_mfcc
from distmfcc.audio.batch import CLIP_COLUMNS, Encoding, aligned
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.gpu.features import FeatureKernels
from distmfcc.engines.gpu.lane import Lane
from distmfcc.options import FeatureOptions
from tests import oracle

SHAPES = [(4096, 12.0), (800, 4.0), (16_384, 1.0)]
"""Clips in a batch, and their mean seconds."""


def median_seconds(run_and_wait: Callable[[], object], repeats: int = 21) -> float:
    """By the host's clock, so preparing and launching count."""
    times = []
    for _ in range(repeats + 2):
        started = time.perf_counter()
        run_and_wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times[2:])


def our_frames_per_second(
    clips: int, seconds: float, encoding: Encoding, rate: int = RATE
) -> float:
    """A ragged batch, from half to one and a half times the mean length. All kernels count."""
    import cupy

    from distmfcc.engines.gpu.card import Card

    recipe, card = build_recipe(FeatureOptions(), rate), Card()
    columns = np.zeros(clips, CLIP_COLUMNS)
    columns["samples"] = np.random.default_rng(0).uniform(0.5, 1.5, clips) * seconds * rate
    columns["size"], columns["encoding"] = columns["samples"] * encoding.dtype.itemsize, encoding
    slots = aligned(columns["size"])
    columns["offset"] = slots.cumsum() - slots
    noise = cupy.random.default_rng(0).random(int(slots.sum()) // encoding.dtype.itemsize, "f4")
    data = ((noise - 0.5) * (20_000 if encoding is Encoding.INT16 else 1)).astype(encoding.dtype)
    data = data.view(np.uint8)
    cupy.cuda.Device().synchronize()

    rows = int(recipe.framing.count(columns["samples"]).sum())
    kernels, lane = FeatureKernels(card, recipe), Lane(card, len(data))

    def run_and_wait() -> Any:
        out = kernels.launch(lane, data, columns)
        cupy.cuda.Device().synchronize()
        return out

    offset, size, _, _ = columns[-1].tolist()
    expected = oracle.features(data[offset : offset + size].get().view(encoding.dtype), rate)
    actual = run_and_wait().view(np.float32).reshape(rows, -1)[-len(expected) :].get()
    oracle.assert_close(actual, expected)
    return rows / median_seconds(run_and_wait)


def torchaudio_frames_per_second(clips: int, seconds: float) -> float:
    """Clips of one length in float32, which is its best case."""
    import torch

    mfcc, samples = torchaudio_mfcc(), torch.randn(clips, int(seconds * RATE), device="cuda")
    frames: int = clips * mfcc(samples).shape[-1]
    return frames / median_seconds(lambda: (mfcc(samples), torch.cuda.synchronize()))


def compare() -> None:
    print("| Samples on the GPU, M frames/s | torchaudio | distmfcc, int16 | distmfcc, float32 |")
    print("| --- | --- | --- | --- |")
    for clips, seconds in SHAPES:
        peer = torchaudio_frames_per_second(clips, seconds)
        ours = [our_frames_per_second(clips, seconds, encoding) for encoding in Encoding]
        cells = " | ".join(f"{rate / 1e6:,.0f} ({rate / peer:.1f}x)" for rate in ours)
        print(f"| {clips:,} clips of {seconds:g} s | {peer / 1e6:,.0f} | {cells} |", flush=True)
