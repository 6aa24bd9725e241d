"""Builds the engine for a device, importing only what that device needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distmfcc.audio.batch import back_to_back
from distmfcc.basics.importing import without_collections
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity, Engine, Want
from distmfcc.errors import DistmfccError, JobError


def new_engine(
    device: str, recipe: Recipe, capacity: Capacity, streams: int, **card: Any
) -> Engine:
    """`card` goes to `Card`."""
    if device == "cpu":
        with without_collections():
            from distmfcc.engines.cpu import CpuEngine

        return CpuEngine(recipe)
    with starting_gpu():
        from distmfcc.engines.gpu.card import Card
        from distmfcc.engines.gpu.streams import GpuEngine

        engine = GpuEngine(Card(**card), recipe, capacity, streams)
        # Compiling proves nothing about launching, so some silence goes all the way through.
        silence = back_to_back([np.zeros(recipe.framing.length, np.int16)], recipe.sample_rate, [0])
        engine.compute(*silence, Want.ROWS_AND_SUMS)
        return engine


def inspect_gpu() -> tuple[str, int]:
    """The name of this process's GPU, and its free bytes."""
    with starting_gpu():
        from distmfcc.engines.gpu.card import Card

        card = Card()
        return card.name, card.free_memory()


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
