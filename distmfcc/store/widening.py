"""float16 to float32, by integer operations. NumPy's x86 builds cast one value at a time."""

import numpy as np
from numpy.typing import NDArray

from distmfcc.store.encoding import Rows

_FEWEST_VALUES = 4096
_INFINITY, _MINUS_INFINITY = 0x7C00, 0xFC00
_WITHOUT_COPIES_OF_THE_SIGN = np.int32(~0x70000000)
_BETWEEN_THE_BIASES = np.float32(2.0 ** (127 - 15))
_SUBNORMAL = 5e-324


def widen(halves: NDArray[np.float16], out: Rows) -> None:
    """It gives the bits that a cast gives."""
    signed = halves.view("<i2")
    if (
        halves.size < _FEWEST_VALUES
        or _SUBNORMAL * 2 == 0  # as after torch.set_flush_denormal(True)
        or signed.max() >= _INFINITY
        or halves.view("<u2").max() >= _MINUS_INFINITY
    ):
        out[...] = halves
        return
    bits = out.view(np.int32)
    bits[...] = signed
    bits <<= 13
    bits &= _WITHOUT_COPIES_OF_THE_SIGN
    out *= _BETWEEN_THE_BIASES
