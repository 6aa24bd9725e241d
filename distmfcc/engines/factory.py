"""Builds the engine for a device, importing only what that device needs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from distmfcc.audio.batch import Batch
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity, Engine
from distmfcc.errors import DistmfccError, JobError


def new_engine(device: str, recipe: Recipe, batch_bytes: int, streams: int) -> Engine:
    capacity = Capacity.of(batch_bytes, recipe)
    if device == "cpu":
        from distmfcc.engines.cpu import CpuEngine

        return CpuEngine(recipe, capacity)
    with starting_gpu():
        from distmfcc.engines.gpu.card import Card
        from distmfcc.engines.gpu.streams import GpuEngine

        engine = GpuEngine(Card(), recipe, capacity, streams)
        # Compiling proves nothing about launching, so one silent frame goes all the way through.
        engine.compute(_one_silent_frame(recipe))
        return engine


def inspect_gpu() -> tuple[str, int]:
    """The name of this process's GPU, and its free bytes."""
    with starting_gpu():
        from distmfcc.engines.gpu.card import Card

        card = Card()
        return card.name, card.free_memory()


def _one_silent_frame(recipe: Recipe) -> Batch:
    return Batch.of_samples(np.zeros(recipe.framing.length, np.int16), rows=1)


@contextmanager
def starting_gpu() -> Iterator[None]:
    try:
        yield
    except DistmfccError:
        raise
    except Exception as error:  # CuPy, NVRTC and the driver each have their own kinds
        raise JobError(
            f"The GPU cannot run the kernels: {type(error).__name__}: {str(error).strip()}\n"
            "`distmfcc doctor` shows the set-up. To go without the GPU, set the device to cpu."
        ) from error
