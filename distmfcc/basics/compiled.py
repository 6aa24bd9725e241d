"""Loops that never take the GIL: Numba, and the C library's calls for it.

Numba is slow to import, so only code that is about to run such a loop imports this.
"""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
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


def without_gil(
    signature: Any, function: Callable[..., Any], also_watching: Iterable[str] = (), **options: Any
) -> Any:
    """Compiles `function` now, or loads it from Numba's cache.

    The cache watches the function's own file only, so any others that it uses go into its name.
    """
    if numba.config.DISABLE_JIT:
        raise JobError("NUMBA_DISABLE_JIT is set, but distmfcc needs compiled code. Unset it.")
    sources = b"".join(Path(each).read_bytes() for each in sorted({__file__, *also_watching}))
    function.__qualname__ += f"_{zlib.crc32(sources):x}"
    options = {"nogil": True, "boundscheck": True} | options
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's home is writable
        return numba.njit(signature, **options)(function)


def address_of(array: Any, index: int) -> int:
    """Of a byte in an array of bytes."""
    return numba.uintp(array.ctypes.data) + numba.uintp(index)  # type: ignore[no-any-return]


numba.extending.register_jitable(address_of)
