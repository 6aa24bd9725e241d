"""Whatever befalls a file, a read gives the right bits or raises, and a check names that clip."""

import errno
import os
import pickle
import re
import shutil

import numpy as np
import pytest
import zarr

import distmfcc
from distmfcc import StoreError
from distmfcc.store import columns, layout, scrub
from distmfcc.store.columns import Column
from tests import damaging
from tests.support import assert_same_bits, put, run_job, write_corpus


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
    put(folder / "audio/speaker0/bad.wav", b"")
    features = {"cmvn_scope": "speaker"}
    return run_job(
        folder / "audio", folder / "out.zarr", features=features, speaker_pattern="^[^/]+"
    )[1]


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy.zarr")


def places(path):
    return [Column(path / "index-1" / name).read_all() for name in ("start", "length")]


def raising(path, sound):
    """The positions of the clips whose reads raise. The others must have the right bits."""
    try:
        opened, found = distmfcc.open(path), []
    except StoreError:
        return list(range(len(sound)))
    assert len(opened) == len(sound)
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
    for _ in range(12):
        before = {path: path.read_bytes() for path in random.choice(shards, 2)}
        for path in before:
            damage(path, random)
        found = distmfcc.verify(copy)
        assert list(found.damaged) == [store.ids[at] for at in raising(copy, sound)]
        assert not found.faults
        hits += not found.ok
        for path, content in before.items():
            path.write_bytes(content)
    assert hits > 8


def described(store):
    """All that a store says, but for its rows. None stands for a StoreError."""
    questions = [
        lambda name=name: list(getattr(store, name))
        for name in ("ids", "lengths", "durations", "speakers", "sources", "mean", "variance")
    ]
    questions += [
        lambda: dict(store.failures),
        lambda: [store[id].tobytes() for id in ("speaker0/0000.wav", "speaker3/0039.wav")],
    ]
    for question in questions:
        try:
            yield question()
        except StoreError:
            yield None


@pytest.mark.parametrize("damage", damaging.OF_ANY_FILE)
def test_damage_to_any_file_of_the_index_is_found_and_never_read(store, copy, damage):
    random, sound, answers = np.random.default_rng(1), list(store), list(described(store))
    files = [copy / "features/zarr.json", *sorted(copy.glob("index-1/**/*"))]
    files = [path for path in files if path.is_file()]
    vital = [path for path in files if {"start", "length", "id", "features"} & set(path.parts[-3:])]
    for path in [*random.choice(files, 18), *random.choice(vital, 6)]:
        before = path.read_bytes()
        damage(path, random)
        found, unread = distmfcc.verify(copy), raising(copy, sound)
        if "id" in path.parts[-3:]:
            assert all(name.startswith("(clip ") for name in found.damaged)
            assert found.damaged
        else:
            assert list(found.damaged) == [store.ids[at] for at in unread], path
        if len(unread) < len(sound):
            given = list(described(distmfcc.open(copy)))
            assert all(each in (right, None) for each, right in zip(given, answers, strict=True))
            assert not (found.ok and None in given)
        assert path.name == "zarr.json" or not found.ok
        path.write_bytes(before)


@pytest.mark.parametrize("file", ["", "features", "index-1/start", "index-1/cmvn_shift"])
def test_no_flipped_bit_of_metadata_changes_what_is_read(store, copy, file):
    """Only flips that leave it JSON are of interest."""
    path, sound, random = copy / file / "zarr.json", list(store), np.random.default_rng(2)
    before = path.read_bytes()
    words = re.finditer(rb'cmvn_scope|"speaker"|index-1' if not file else rb"\d+|float|int", before)
    places = [at for word in words for at in range(*word.span())]
    for at in random.choice(places, 15):
        flipped = before[at] ^ 1 << random.integers(3)
        path.write_bytes(before[:at] + bytes([flipped]) + before[at + 1 :])
        unread, found = raising(copy, sound), distmfcc.verify(copy)
        assert not found.ok or file == "features"  # whose shape may be larger than is needed
        assert len(found.damaged) == len(unread) or not file


def assert_repaired(store, copy):
    options = {name: store.options[name] for name in ("features", "speaker_pattern")}
    repaired = run_job(store.path.parent / "audio", copy, flags=["repair"], **options)[1]
    assert distmfcc.verify(copy, sample=40).ok
    assert repaired.ids == store.ids
    assert raising(copy, list(store)) == []


@pytest.mark.parametrize("column", ["id", "start", "hash", "source", "cmvn_group", "failed_id"])
def test_a_repair_mends_what_a_check_says_it_will(store, copy, column):
    for file in ("features/c/1/0", f"index-1/{column}/c/0"):
        damaging.flip(copy / file, np.random.default_rng(3))
    assert "--repair` redoes the damaged clips and mends the index" in str(distmfcc.verify(copy))
    assert_repaired(store, copy)


def test_only_a_sample_finds_that_two_shards_were_swapped(store, copy):
    first, second = (copy / f"features/c/{number}/0" for number in (0, 1))
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    assert distmfcc.verify(copy).ok
    pairs = zip(store.ids, store, distmfcc.open(copy), strict=True)
    wrong = [clip for clip, right, read in pairs if not np.array_equal(right, read)]
    assert list(distmfcc.verify(copy, sample=40).damaged) == wrong != []
    assert_repaired(store, copy)
    assert not (copy / "features/differing.json").exists()


def test_an_error_says_what_to_do(copy):
    (copy / "features/c/0/0").unlink()
    with pytest.raises(StoreError, match=r"it is missing\. `distmfcc verify .* --repair") as raised:
        list(distmfcc.open(copy))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_reader_says_that_its_index_was_deleted(copy):
    opened, metadata = distmfcc.open(copy), copy / "zarr.json"
    (copy / "index-1").rename(copy / "index-2")
    with pytest.raises(StoreError, match="is damaged"):
        opened[0]
    metadata.write_text(metadata.read_text().replace("index-1", "index-2"))
    for read in (lambda: opened[0], lambda: opened.speakers, lambda: opened.columns):
        with pytest.raises(StoreError, match="index-1 has been deleted since the store was opened"):
            read()


def test_attributes_that_zarr_adds_are_no_damage(store, copy):
    for path in ("", "features", "index-1", "index-1/id", "index-1/start", "index-1/mean"):
        zarr.open(copy / path, mode="r+").attrs["note"] = "mine"
    assert distmfcc.verify(copy).ok
    assert raising(copy, list(store)) == []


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
        if offset <= 5000 < offset + sum(memoryview(each).nbytes for each in buffers):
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
