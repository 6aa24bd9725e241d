import errno
import os
import shutil

import numpy as np
import pytest
import zarr

import distmfcc
from distmfcc import StoreError
from distmfcc.store import columns, layout, scrub
from distmfcc.store.columns import Column
from tests import damaging
from tests.support import assert_same_bits, run_job, write_corpus


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    """So that a small store has many shards, chunks and reads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_CHUNK_BYTES", 2048)
        patch.setattr(layout, "_CHUNKS_PER_SHARD", 16)
        patch.setattr(columns, "_CHUNK_LENGTH", 16)
        patch.setattr(scrub, "_READ_BYTES", 8192)
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory, small_pieces):
    folder = tmp_path_factory.mktemp("verify")
    write_corpus(folder / "audio", 40)
    return run_job(folder / "audio", folder / "out.zarr")[1]


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy.zarr")


def places(path):
    return [Column(path / "index-1" / name).read_all() for name in ("start", "length")]


def raising(path, sound):
    """The positions of the clips whose reads raise. The others must have the right bits."""
    opened, found = distmfcc.open(path), []
    for position, expected in enumerate(sound):
        try:
            assert_same_bits(opened[position], expected)
        except StoreError:
            found.append(position)
    return found


@pytest.mark.parametrize("damage", damaging.OF_A_SHARD)
def test_a_damaged_shard_raises_for_just_the_clips_that_are_named(store, copy, damage):
    random, sound, hits = np.random.default_rng(0), list(store), 0
    shards = sorted(copy.glob("features/c/*/0"))
    assert len(shards) > 4
    for _ in range(15):
        before = {path: path.read_bytes() for path in random.choice(shards, 2)}
        for path in before:
            damage(path, random)
        named = scrub.damaged_clips(copy, *places(copy))
        assert list(named) == raising(copy, sound)
        hits += bool(named)
        for path, content in before.items():
            path.write_bytes(content)
    assert hits > 10


def test_chunks_that_no_clip_needs_do_not_count(copy):
    starts, lengths = places(copy)
    damaging.mark_a_chunk_absent(copy / "features/c/0/0", np.random.default_rng(0))
    named = scrub.damaged_clips(copy, starts, lengths)
    assert set(named.values()) == {"features/c/0/0: a chunk is missing"}
    others = np.delete(starts, list(named)), np.delete(lengths, list(named))
    assert scrub.damaged_clips(copy, *others) == {}
    assert scrub.damaged_clips(copy, starts[:0], lengths[:0]) == {}


def test_a_bad_sector_is_damage_and_a_permission_is_not(store, copy, monkeypatch):
    read = os.preadv

    def fail_at_byte_5000(file, buffers, offset):
        if offset <= 5000 < offset + len(buffers[0]):
            raise OSError(code, os.strerror(code))
        return read(file, buffers, offset)

    sound, code = list(store), errno.EIO
    monkeypatch.setattr(os, "preadv", fail_at_byte_5000)
    named = scrub.damaged_clips(copy, *places(copy))
    assert list(named) == raising(copy, sound)
    assert 0 < len(named) < 20
    code = errno.EACCES
    with pytest.raises(StoreError, match="cannot be read: Permission denied"):
        scrub.damaged_clips(copy, *places(copy))


def test_a_column_gives_what_can_be_read(store, copy):
    (copy / "index-1/id/c/1").write_bytes(bytes(4))  # the checksum of nothing
    (copy / "index-1/length/c/2").unlink()
    ids, is_sound = Column(copy / "index-1/id").salvage()
    assert ids.tolist() == store.ids[:16] + [""] * 16 + store.ids[32:]
    assert is_sound.tolist() == [bool(each) for each in ids]
    lengths, is_sound = Column(copy / "index-1/length").salvage()
    assert lengths.tolist() == [*store.lengths[:32], *[0] * 8]
    assert is_sound.tolist() == [True] * 32 + [False] * 8


@pytest.mark.filterwarnings("error")
def test_notes_add_up_and_zarr_does_not_see_them(copy):
    assert scrub.noted_starts(copy).tolist() == []
    scrub.note_differing(copy, np.array([7, 3]))
    scrub.note_differing(copy, [3, 1 << 40])
    assert scrub.noted_starts(copy).tolist() == [3, 7, 1 << 40]
    assert sorted(zarr.open_group(copy, mode="r")) == ["features", "index-1"]
    scrub.forget_notes(copy)
    assert scrub.noted_starts(copy).tolist() == []
