"""The DCT that turns log-mel bands into cepstra."""

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import CepstrumOptions


def dct_rows(options: CepstrumOptions, bands: int) -> NDArray[np.float64]:
    """The kept rows of the DCT-II, (coefficients, bands), with the lifter folded in."""
    order = options.first + np.arange(options.count)
    weight = np.ones(options.count)
    if options.norm == "ortho":
        weight *= np.sqrt(np.where(order == 0, 1, 2) / bands)
    if options.lifter:
        weight *= 1 + options.lifter / 2 * np.sin(np.pi * order / options.lifter)
    cosines = np.cos(np.outer(order, np.arange(bands) + 0.5) * np.pi / bands)
    return np.asarray(weight[:, None] * cosines)
