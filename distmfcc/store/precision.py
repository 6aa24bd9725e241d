"""What a narrow type cannot hold: jobs that are refused, clips that fail, and CMVN's limit."""

import math

import numpy as np

from distmfcc.dsp import moments
from distmfcc.dsp.recipe import Recipe
from distmfcc.errors import JobError
from distmfcc.options import FeatureOptions
from distmfcc.store.encoding import Ranges, Rows, float16_steps

_LARGEST = {"float16": 65504.0, "uint8": 1e38}  # the span of a uint8 column must fit float32
# In natural logarithms of a band's energy:
_LEAST_SWING = 2.0  # of any sound, from its mean or from zero
_COARSEST_STEP = 1 / 16  # 0.27 dB, which is about uint8's


def check_options_fit(recipe: Recipe, dtype: str) -> None:
    """Features are logarithms, so only `log.scale` and `log.offset` take them far from 1."""
    if dtype != "float16" or (recipe.cmvn_scope and recipe.scales_variance):
        return
    swing = min(_LEAST_SWING * recipe.log_gain, (recipe.clamp_range or math.inf) / 2)
    level = 0.0 if recipe.cmvn_scope else abs(recipe.log_offset)
    if recipe.dct is not None:
        level *= np.abs(recipe.dct.sum(axis=1)).max(initial=0)
    way_out = "Bring features.log.scale nearer to 1 and its offset to 0, or use uint8 or float32."
    if max(swing, level) > _LARGEST[dtype]:
        raise JobError(
            f"store.dtype: float16 ends at {_LARGEST[dtype]:,.0f}, and these features would "
            f"reach {max(swing, level):,.0f} or so. {way_out}"
        )
    if (step := float16_steps(np.array(level)) / recipe.log_gain) > _COARSEST_STEP:
        raise JobError(
            "store.dtype: float16 would round these features to steps of "
            f"{step * 10 / math.log(10):,.2f} dB. {way_out}"
        )


def misfits(ranges: Ranges, dtype: str) -> dict[int, str]:
    """Why each clip fails that does, by its place in `ranges`."""
    largest, reasons = _LARGEST[dtype], {}
    lowest, highest = ranges[:, 0], ranges[:, 1]
    fits = (lowest >= -largest) & (highest <= largest)
    for clip in np.flatnonzero(~fits.all(axis=1)).tolist():
        end, column = divmod(int(np.abs(ranges[clip]).argmax()), ranges.shape[2])
        value = ranges[clip, end, column]
        others = "uint8 or float32" if abs(value) <= _LARGEST["uint8"] else "float32"
        reasons[clip] = (
            f"its features do not fit {dtype}, which ends at {largest:,g}. Column {column} "
            f"reaches {value:,.7g}: lower features.log.scale, or set store.dtype to {others}"
        )
    return reasons


def shift_and_scale(sums: moments.Sums, options: FeatureOptions, dtype: str) -> tuple[Rows, Rows]:
    """Of speaker or global CMVN, which is applied to values that the store has rounded.

    A column that varies by less than a step of float16, as a constant one does, would become its
    rounding error times up to 1e10. It is scaled as if it varied by one step.
    """
    shift, scale = moments.shift_and_scale_with_deltas(sums, options)
    if dtype != "float16" or options.cmvn != "mean-variance":
        return shift, scale
    blocks = 1 + options.deltas.order
    steps = np.tile(float16_steps(shift[..., : shift.shape[-1] // blocks]), blocks)
    is_flat = scale * steps > 1
    return np.where(is_flat, shift.astype(np.float16), shift), np.where(is_flat, 1 / steps, scale)
