"""Stores of random rows, and the ways in which their files go bad."""

import numpy as np

from distmfcc.store import layout
from distmfcc.store.contents import read_json
from distmfcc.store.shards import NO_CHECKSUMS, write_shard


def delete(path, random):
    path.unlink()


def empty(path, random):
    path.write_bytes(b"")


def truncate(path, random):
    path.write_bytes(path.read_bytes()[: random.integers(path.stat().st_size)])


def behead(path, random):
    path.write_bytes(path.read_bytes()[random.integers(1, path.stat().st_size) :])


def flip(path, random):
    content = bytearray(path.read_bytes())
    # Half of the time near the end, where a shard has its index.
    first = random.choice([0, max(0, len(content) - 5000)])
    content[random.integers(first, len(content))] ^= 1 << random.integers(8)
    path.write_bytes(content)


def zero_a_block(path, random):
    content = np.fromfile(path, np.uint8)
    content[random.integers(len(content)) // 4096 * 4096 :][:4096] = 0
    content.tofile(path)


def _shard(path):
    """Its grid, its chunks as bytes, and its index."""
    grid = layout.Grid.from_metadata(read_json(path.parents[2] / "zarr.json"))
    content, size = path.read_bytes(), grid.chunks_per_shard * 16 + 4
    return grid, content[:-size], np.frombuffer(content[-size:-4], "<i8").reshape(-1, 2).copy()


def mark_a_chunk_absent(path, random):
    _, chunks, index = _shard(path)
    index[random.choice(np.flatnonzero(index[:, 0] >= 0))] = -1
    path.write_bytes(chunks + index.tobytes() + layout.checksum(index.tobytes()))


def rewrite(path, change):
    """A valid shard, with the rows that `change` makes of the old ones."""
    grid, chunks, _ = _shard(path)
    stored = np.frombuffer(chunks, "<f4").reshape(-1, grid.chunk_rows * grid.dims + 1)
    rows = stored[:, :-1].reshape(-1, grid.dims).copy()
    path.unlink()
    write_shard(path, grid, change(rows[~np.isnan(rows[:, -1])]), NO_CHECKSUMS)


def shorten(path, random):
    rewrite(path, lambda rows: rows[: random.integers(len(rows))])


OF_ANY_FILE = [delete, empty, truncate, behead, flip, zero_a_block]
OF_A_SHARD = [*OF_ANY_FILE, mark_a_chunk_absent, shorten]
