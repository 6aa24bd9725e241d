"""An engine in any place, with short cuts for giving it clips."""

from itertools import pairwise

import numpy as np

from distmfcc.audio.batch import back_to_back
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Capacity, Want
from distmfcc.engines.factory import new_engine
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.options import FeatureOptions
from tests import oracle
from tests.support import RATE, nested


def recipe_of(changes, rate=RATE):
    return build_recipe(FeatureOptions(**nested(changes)), rate)


class Bench:
    def __init__(self, engine, recipe):
        self.engine, self.recipe = engine, recipe

    @classmethod
    def on(cls, place, changes=None, rate=RATE, batch_bytes=2 << 20, streams=1):
        """`place` is "cpu", "gpu" or a stand-in for a GPU."""
        recipe = recipe_of(changes or {}, rate)
        build = new_engine if isinstance(place, str) else GpuEngine
        return cls(build(place, recipe, Capacity(batch_bytes), streams), recipe)

    def compute(self, clips, want, rates=None, seeds=None):
        """One batch. The gaps between its clips are dirty, as in a reused one."""
        data, table = back_to_back(clips, self.recipe.sample_rate, seeds or [0] * len(clips))
        for before, after in pairwise(table):
            data[before["offset"] + before["size"] : after["offset"]] = 0xFF
        table["rate"] = rates or table["rate"]
        return self.engine.compute(data, table, want)

    def features(self, *clips, rates=None, seeds=None):
        samples = np.array([len(clip) for clip in clips])
        counts = self.recipe.frames(samples, np.array(rates or self.recipe.sample_rate))
        return np.split(self.compute(clips, Want.ROWS, rates, seeds).rows, counts.cumsum()[:-1])


def assert_match_oracle(bench, clips, rate=RATE, changes=None, limits=oracle.TOLERANCES["mfcc-12"]):
    for clip, actual in zip(clips, bench.features(*clips), strict=True):
        oracle.assert_close(actual, oracle.features(clip, rate, changes), limits)
