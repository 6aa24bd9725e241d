"""Turns a file in kernels/ and a recipe's constants into one piece of CUDA source."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Constant = bool | int | float | NDArray[np.float64]

COMPILER_OPTIONS = ("--std=c++17", "--prec-sqrt=false")  # a magnitude is then off by 2 ulp at most

_PACKAGE = Path(__file__).parents[2]
# A wheel has the kernels inside the package; a checkout has them beside it.
_KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def kernel_source(file: str, constants: Mapping[str, Constant]) -> str:
    declarations = [_declaration(name, value) for name, value in constants.items()]
    return "\n".join([*declarations, _with_headers(file)])


def _declaration(name: str, value: Constant) -> str:
    if isinstance(value, np.ndarray):
        values = ", ".join(map(_literal, value.flat))
        return f"[[maybe_unused]] __device__ const float {name}[] = {{{values}}};"
    if isinstance(value, float):
        return f"[[maybe_unused]] constexpr float {name} = {_literal(value)};"
    return f"[[maybe_unused]] constexpr {type(value).__name__} {name} = {int(value)};"


def _literal(value: float) -> str:
    return f"{float(np.float32(value))!r}f"


def _with_headers(file: str) -> str:
    """Headers are pasted in, because CuPy leaves included files out of its cache key."""
    text = (_KERNELS / file).read_text(encoding="utf-8")
    return _INCLUDE.sub(lambda include: _with_headers(include[1]), text)
