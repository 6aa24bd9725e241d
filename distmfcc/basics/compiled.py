"""Loops over many files that never take the GIL: Numba, and the C library's calls for it.

Numba is slow to import, so only code that has many files to handle imports this.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from distmfcc.basics.importing import doing_without
from distmfcc.errors import JobError

with doing_without("scipy.linalg"):  # or Numba's first call loads much of SciPy
    import numba.np.arraymath

_ADDRESS, _INT, _SIZE = types.uintp, types.intc, types.intp

# Called by name, since a pointer from ctypes would keep the compiled code out of the cache.
c_open = types.ExternalFunction("open", _INT(_ADDRESS, _INT))
c_pread = types.ExternalFunction("pread", _SIZE(_INT, _ADDRESS, _SIZE, _SIZE))
c_close = types.ExternalFunction("close", _INT(_INT))
c_fadvise = types.ExternalFunction("posix_fadvise", _INT(_INT, _SIZE, _SIZE, _INT))
c_memchr = types.ExternalFunction("memchr", _ADDRESS(_ADDRESS, _INT, _SIZE))
c_memcpy = types.ExternalFunction("memcpy", _ADDRESS(_ADDRESS, _ADDRESS, _SIZE))
c_statx = types.ExternalFunction("statx", _INT(_INT, _ADDRESS, _INT, _INT, _ADDRESS))


def without_gil(signature: str, function: Callable[..., Any]) -> Any:
    """Compiles `function` now, or loads it from Numba's cache."""
    if numba.config.DISABLE_JIT:
        raise JobError("NUMBA_DISABLE_JIT is set, but this job needs compiled code. Unset it.")
    try:
        return numba.njit(signature, nogil=True, boundscheck=True, cache=True)(function)
    except RuntimeError:  # neither the package's folder nor the user's home is writable
        return numba.njit(signature, nogil=True, boundscheck=True)(function)


def address_of(array: Any, index: int) -> int:
    """Of a byte in an array of bytes."""
    return numba.uintp(array.ctypes.data) + numba.uintp(index)  # type: ignore[no-any-return]


numba.extending.register_jitable(address_of)
