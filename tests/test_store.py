import json
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore
import xarray
import zarr

import distmfcc
from distmfcc import StoreError
from distmfcc.basics.packed import Packed
from distmfcc.store import layout
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.columns import id_hash
from distmfcc.store.index import Index
from distmfcc.store.writer import FeatureArray, Leases, RowWriter
from tests.support import (
    ROOT,
    assert_same_bits,
    encode,
    flip_a_bit,
    put,
    run_job,
    run_python,
    speech,
    write_corpus,
)

# Anything that other readers would warn about is a fault in the layout.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    write_corpus(folder / "audio", 40)
    put(folder / "audio/bad é.wav", b"")
    return run_job(folder / "audio", folder / "odd #1 %20?.zarr")[1]


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy.zarr")


def begin(path, dims=256):
    path.mkdir(exist_ok=True)
    builder = StoreBuilder(path, {"features": {}}, dims, lambda: None)
    builder.begin([])
    return builder


def commit(builder, ids, starts, lengths):
    builder.commit(Index({"id": Packed.of(ids), "start": starts, "length": lengths}))


def test_clips_by_position_and_by_id(store):
    assert len(store) == len(store.ids) == len(store.lengths) == len(store.durations) == 40
    for position, clip_id in enumerate(store.ids):
        assert store[clip_id].shape == (store.lengths[position], 12)
        assert_same_bits(store[clip_id], store[np.int32(position)])
    assert_same_bits(store[-1], store[39])
    assert store.ids[0] in store
    assert "bad é.wav" not in store
    with pytest.raises(IndexError):
        store[40]
    with pytest.raises(KeyError, match="failed: the file is empty"):
        store["bad é.wav"]


def test_plain_zarr_reads_everything(store):
    group = zarr.open_group(store.path, mode="r")
    index = group[group.attrs["index"]]
    assert sorted(group) == ["features", "index-1"]
    assert index["id"][:].tolist() == store.ids
    assert index["failed_id"][:].tolist() == ["bad é.wav"]
    assert group.attrs["options"]["features"]["mel"]["bands"] == 40
    for i, clip in enumerate(store):
        start, length = index["start"][i], index["length"][i]
        assert_same_bits(group["features"][start : start + length], clip)


def test_xarray_and_tensorstore_read_the_features(store, copy):
    index = xarray.open_zarr(copy, group="index-1", consolidated=False, chunks=None)
    by_xarray = xarray.open_zarr(copy, consolidated=False, chunks=None)["features"]
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{copy}/features"}}
    by_tensorstore = tensorstore.open(spec).result()
    assert by_xarray.dims == ("row", "feature")
    assert index["id"].values.tolist() == store.ids
    for start, length, clip in zip(
        index["start"].values, index["length"].values, store, strict=True
    ):
        assert_same_bits(by_xarray[start : start + length].values, clip)
        assert_same_bits(by_tensorstore[start : start + length].read().result(), clip)


def test_a_store_does_not_depend_on_where_it_lies(store, copy):
    assert_same_bits(distmfcc.open(copy)[5], store[5])
    place = store.path.name.encode()
    assert not any(place in file.read_bytes() for file in copy.rglob("*") if file.is_file())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_reading_from_threads_and_other_processes(store):
    assert len(pickle.dumps(store)) < 500
    forked = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with forked, ThreadPoolExecutor(4) as threads:
        for pool in (forked, threads):
            for clip, expected in zip(pool.map(store.__getitem__, store.ids), store, strict=True):
                assert_same_bits(clip, expected)


def test_reading_loads_neither_dask_nor_cupy(store):
    """In a new process, and from a pickle, as a spawned worker reads."""
    code = (
        "import pickle, sys; store = pickle.loads(bytes.fromhex(sys.argv[1])); repr(store); "
        "print(store.batch([store.metadata(0)['id']]).features.tobytes().hex(), *sys.modules)"
    )
    pickled = pickle.dumps(store.subset(positions=[3, 4]))
    features, *names = run_python("-c", code, pickled.hex()).stdout.split()
    assert bytes.fromhex(features) == store[3].tobytes()
    modules = set(names)
    assert "distmfcc.store.reader" in modules
    assert not modules & {"dask", "distributed", "cupy", "tensorstore", "scipy", "pydantic"}
    assert not modules & {"numba", "pyarrow", "zarr", "obstore", "botocore"}


DAMAGE = {
    "a value": lambda store: flip_a_bit(store / "features/c/0/0", 1000),
    "a shard's index": lambda store: flip_a_bit(store / "features/c/0/0", -100),
    "a missing shard": lambda store: (store / "features/c/0/0").unlink(),
    "an empty shard": lambda store: (store / "features/c/0/0").write_bytes(b""),
    "a column": lambda store: flip_a_bit(store / "index-1/start/c/0", 8),
    "a missing column": lambda store: (store / "index-1/length/c/0").unlink(),
    "metadata": lambda store: (store / "features/zarr.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_raises(copy, damage):
    damage(copy)
    with pytest.raises(StoreError, match="is damaged"):
        list(distmfcc.open(copy))


def test_only_a_finished_store_opens(tmp_path, copy):
    begin(tmp_path / "begun")
    assert "index" not in zarr.open_group(tmp_path / "begun", mode="r").attrs
    zarr.create_group(tmp_path / "foreign")
    metadata = json.loads((copy / "zarr.json").read_text())
    metadata["attributes"]["format_version"] = layout.FORMAT_VERSION + 1
    (copy / "zarr.json").write_text(json.dumps(metadata))
    for name, message in {
        "begun": "is not finished",
        "foreign": "is not a distmfcc store",
        "gone": "does not exist",
        copy.name: "Upgrade distmfcc",
    }.items():
        with pytest.raises(StoreError, match=message):
            distmfcc.open(tmp_path / name)


def test_no_shard_is_leased_twice(tmp_path):
    begin(tmp_path)
    rivals = [Leases(tmp_path) for _ in range(4)]

    def take(turn):
        count = 1 + turn % 3
        first = rivals[turn % 4].take(count)
        return range(first, first + count)

    with ThreadPoolExecutor(8) as pool:
        shards = [shard for lease in pool.map(take, range(100)) for shard in lease]
    assert len(set(shards)) == len(shards)
    assert Leases(tmp_path).take(1) > max(shards)


def test_clips_across_shards_and_leases_survive_the_sweep(tmp_path):
    builder, random = begin(tmp_path), np.random.default_rng(0)
    array = FeatureArray(tmp_path)
    shard_rows = array.grid.shard_rows
    lengths = np.array([5, 0, shard_rows - 5, 2 * shard_rows + 7, shard_rows, 3])
    clips = [random.random((length, 256), np.float32) for length in lengths]

    abandoned, writer = RowWriter(array), RowWriter(array)
    abandoned.add(clips[0])
    abandoned.finish()
    assert layout.shard_path(tmp_path, 0).exists()
    places = {number: writer.add(clips[number]) for number in (4, 1, 0, 3, 5, 2)}
    writer.finish()
    commit(builder, list("abcdef"), np.array([places[i].start for i in range(6)]), lengths)

    for stored, clip in zip(distmfcc.open(tmp_path), clips, strict=True):
        assert_same_bits(stored, clip)
    start = places[3].start
    assert_same_bits(zarr.open_array(tmp_path / "features")[start : start + lengths[3]], clips[3])
    assert not layout.shard_path(tmp_path, 0).exists()
    assert layout.shard_path(tmp_path, 0).parent.is_dir()
    on_disk = sum(file.stat().st_size for file in tmp_path.glob("features/c/*/*"))
    assert on_disk < 1.01 * sum(clip.nbytes for clip in clips)


def test_a_write_that_is_cut_short_goes_on(tmp_path, monkeypatch):
    builder, rows = begin(tmp_path), np.random.default_rng(0).random((200, 256), np.float32)
    monkeypatch.setattr(os, "writev", lambda file, parts: os.write(file, parts[0][:999]))
    array = FeatureArray(tmp_path)
    array.write(array.lease(200), rows)
    commit(builder, ["a"], np.array([0]), np.array([200]))
    assert_same_bits(distmfcc.open(tmp_path)[0], rows)


def test_many_ids_some_with_the_same_hash(tmp_path):
    builder = begin(tmp_path, dims=1)
    ids = ["plumless", *map(str, range(40_000)), "buckeroo"]
    assert id_hash(ids[0]) == id_hash(ids[-1])
    writer = RowWriter(FeatureArray(tmp_path))
    place = writer.add(np.arange(len(ids), dtype=np.float32)[:, None])
    writer.finish()
    commit(builder, ids, place.start + np.arange(len(ids)), np.ones(len(ids), np.int64))
    store = distmfcc.open(tmp_path)
    assert store.ids == zarr.open_array(tmp_path / "index-1/id")[:].tolist() == ids
    for position in (0, 1, 16_383, 16_384, 40_000, 40_001):
        assert store[ids[position]].item() == position


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/stores/*")), ids=lambda path: path.name)
def test_stores_of_earlier_releases_give_all_that_they_have(path):
    store = distmfcc.open(path)
    subset = pickle.loads(pickle.dumps(store.subset(store.ids[::-1], min_seconds=0)))
    features, lengths = subset.batch(store.ids, [2] * len(store), 5)
    for position, clip in enumerate(store):
        assert_same_bits(features[position, : lengths[position]], clip[2:7])
        described = store.metadata(position)
        assert (described["id"], described["frames"]) == (store.ids[position], len(clip))
        assert described["speaker"] == (store.speakers and store.speakers[position])
        assert described["source"] == (store.sources and store.sources[position])
    assert f": {len(store)} clips, 0.00 hours, {store.dims} dims of " in repr(store)
    if store.speakers is None:
        with pytest.raises(ValueError, match="has no speakers"):
            store.subset(speakers=["a"])


def test_metadata_has_each_clips_times_channel_and_speed(tmp_path):
    put(tmp_path / "a.wav", encode(np.column_stack([speech(8000)] * 2)))
    rows = b"id,path,start,duration,channel,text\nx,a.wav,0.25,0.125,1,hi\ny,a.wav,0,,,\n"
    audio = {"channel": "each", "speeds": [0.9, 1.0]}
    store = run_job(put(tmp_path / "a.csv", rows), tmp_path / "out", audio=audio)[1]
    names = "id", "start_seconds", "end_seconds", "channel", "speed", "columns"
    assert [tuple(map(store.metadata(at).get, names)) for at in (0, 1, 3, 4)] == [
        ("x_sp0.9", 0.25, 0.375, 1, 0.9, {"text": "hi"}),
        ("x", 0.25, 0.375, 1, 1, {"text": "hi"}),
        ("y_ch0", 0, None, 0, 1, {"text": ""}),
        ("y_ch1_sp0.9", 0, None, 1, 0.9, {"text": ""}),
    ]
