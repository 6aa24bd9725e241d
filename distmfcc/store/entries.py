"""Single entries of a column, in bounded memory however large it is.

A chunk is read and checked once, and kept if there is room. Of the others only an outline stays:
the place and checksum of each small block. An entry then costs one short read, also checked.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import StorePath
from distmfcc.store.backend import backend_of
from distmfcc.store.columns import Column, decode_texts, text_edges
from distmfcc.store.layout import checksum
from distmfcc.store.turns import Turns

_BLOCK_BYTES = 2048
_TEXTS_PER_BLOCK = 32
_BYTES_BESIDE_A_TEXT = 64

Block = tuple[int, NDArray[Any]]
"""A position, and the entries from there on."""


@dataclass
class Room:
    """What is left of the memory that some columns share.

    Nothing is put out for a newcomer: when reads are random, one chunk is as useful as another.
    """

    size: int

    def take(self, size: int) -> bool:
        fits = size <= self.size
        self.size -= size * fits
        return fits


class _Outline(NamedTuple):
    path: StorePath
    edges: NDArray[np.unsignedinteger[Any]]
    checksums: NDArray[np.void]


class Entries:
    def __init__(self, column: Column, room: Room) -> None:
        self._column, self._room, self._turns = column, room, Turns()
        self._chunk_length, self._is_flat = column.chunk_length, len(column.shape) == 1
        self._block_length = (
            _TEXTS_PER_BLOCK if column.is_text else max(1, _BLOCK_BYTES // column.entry_bytes)
        )
        self._kept: dict[int, NDArray[Any]] = {}
        self._outlines: dict[int, _Outline] = {}
        self._last: Block = 0, np.empty(0)

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, position: int) -> Any:
        number, within = divmod(position, self._chunk_length)
        values = self._kept.get(number)
        if values is None:
            first, values = self.around(position)
            within = position - first
        return values.item(within) if self._is_flat else values[within]

    def around(self, position: int) -> Block:
        """It may end with the padding of the last chunk."""
        first, values = self._last
        if first <= position < first + len(values):
            return first, values
        number, within = divmod(position, self._chunk_length)
        first = position - within
        if number not in self._kept and number not in self._outlines:
            with self._turns.at(number):
                if number not in self._kept and number not in self._outlines:
                    block = self._last = first, self._read_chunk(number)
                    return block
        if number in self._kept:
            return first, self._kept[number]
        part = self._read_block(self._outlines[number], within // self._block_length)
        if part is None:  # the whole chunk's read says what is wrong
            return first, self._read_chunk(number)
        block = self._last = position - within % self._block_length, part
        return block

    def _read_chunk(self, number: int) -> NDArray[Any]:
        column = self._column
        data = column.read_data(number)
        values = column.decode(data, number)
        if column.is_text:
            size = len(data) + _BYTES_BESIDE_A_TEXT * len(values)
        else:
            values = _narrowed(values)
            size = values.nbytes
        if self._room.take(size):
            self._kept[number] = values
            return values
        every = text_edges(data) if column.is_text else range(0, len(data) + 1, column.entry_bytes)
        edges = [*every[: -1 : self._block_length], len(data)]
        sums = b"".join(checksum(data[start:stop]) for start, stop in pairwise(edges))
        self._outlines[number] = _Outline(
            column.chunk_path(number), _narrowed(np.array(edges)), np.frombuffer(sums, "V4")
        )
        return values

    def _read_block(self, outline: _Outline, block: int) -> NDArray[Any] | None:
        path, edges, checksums = outline
        start, column = edges.item(block), self._column
        with suppress(OSError):
            data = backend_of(path).read_range(path, start, edges.item(block + 1) - start)
            if checksum(data) == checksums.item(block):
                if column.is_text:
                    left = self._chunk_length - block * self._block_length
                    return decode_texts(data, min(self._block_length, left))
                return np.frombuffer(data, column.dtype).reshape(-1, *column.shape[1:])
        return None


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "i" or values.min() < 0:
        return values
    return values.astype(np.min_scalar_type(values.max()))
