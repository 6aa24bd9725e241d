import multiprocessing
import os
import pickle
import shutil
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import distmfcc
from distmfcc import Store, StoreError
from distmfcc.basics.packed import Packed
from distmfcc.store import clips, columns, encoding, entries, layout, read_ahead, rows
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.columns import Column, encode_column
from distmfcc.store.disk import Disk
from distmfcc.store.entries import Entries, Room
from distmfcc.store.index import Index, Summary
from distmfcc.store.selection import select
from distmfcc.store.widening import widen
from distmfcc.store.writer import FeatureArray, RowWriter
from tests import damaging
from tests.servers import error, only_object_store
from tests.support import (
    assert_same_bits,
    flip_a_bit,
    put,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

DIMS = 20
# The first and the last have the same hash.
IDS = ["plumless", *(f"clip é{number}" for number in range(58)), "buckeroo"]
SPEAKERS = [f"s{number % 7}" for number in range(len(IDS))]


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    """So that a small store has many shards, chunks and blocks, and not all of them find room."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_CHUNK_BYTES", 1280)
        patch.setattr(layout, "_CHUNKS_PER_SHARD", 16)
        patch.setattr(columns, "_CHUNK_LENGTH", 22)
        patch.setattr(entries, "_BLOCK_BYTES", 32)
        patch.setattr(entries, "_TEXTS_PER_BLOCK", 4)
        patch.setattr(clips, "_ROOM_FOR_NUMBERS", 100)
        patch.setattr(clips, "_ROOM_FOR_TEXTS", 2000)
        patch.setattr(clips, "_MOST_IDS_ONE_BY_ONE", 5)
        yield


def write_store(path, dtype):
    """With speaker CMVN. Returns what each clip should read as."""
    random = np.random.default_rng(0)
    path.mkdir()
    options = {"features": {"cmvn_scope": "speaker"}, "audio": {"sample_rate": 100}}
    builder = StoreBuilder(path, options | {"store": {"dtype": dtype}}, DIMS, lambda: None)
    builder.begin([])
    lengths = np.array([64, 0, 1100, 1, *random.integers(1, 120, len(IDS) - 4)])
    groups, lead = np.arange(len(IDS)) % 7, builder.grid.lead_rows
    shifts, scales = random.random((2, 7, DIMS), np.float32)
    writer, places, expected = RowWriter(FeatureArray(path)), [], []
    for length, group in zip(lengths, groups, strict=True):
        stored = encoding.encode_clip(random.standard_normal((length, DIMS), np.float32), dtype)
        places.append(writer.add(stored))
        scaling = encoding.scaling_in(stored[:lead]) if lead and length else None
        expected.append((encoding.decode(stored[lead:], scaling) - shifts[group]) * scales[group])
    writer.finish()
    starts = np.array([place.start for place in places]) + lead * (lengths > 0)
    index = Index({"id": Packed.of(IDS), "start": starts, "length": lengths, "samples": lengths})
    index.clips |= {"cmvn_group": groups, "source": Packed.of(f"/{each}" for each in IDS)}
    index.carry("speaker", Packed.of(SPEAKERS))
    index.carry("The text", Packed.of(each.upper() for each in IDS))
    index.statistics = Summary(
        1, {"mean": np.ones(DIMS)}, {"cmvn_shift": shifts, "cmvn_scale": scales}
    )
    builder.commit(index)
    return expected


@pytest.fixture(scope="module")
def made(tmp_path_factory, small_pieces):
    folder, dtypes = tmp_path_factory.mktemp("reading"), ["float32", "float16", "uint8"]
    return {dtype: (folder / dtype, write_store(folder / dtype, dtype)) for dtype in dtypes}


@pytest.fixture
def dtype():
    return "float32"


@pytest.fixture
def store(made, dtype):
    return distmfcc.open(made[dtype][0])


@pytest.fixture
def expected(made, dtype):
    return made[dtype][1]


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store.path, tmp_path / "copy")


every_type = pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])


def assert_batch(batch, parts, pad=0):
    assert (batch.features.dtype, batch.lengths.dtype) == (np.float32, np.int64)
    assert batch.lengths.tolist() == list(map(len, parts))
    padded = np.full((len(parts), max(map(len, parts)), DIMS), pad, np.float32)
    for place, part in zip(padded, parts, strict=True):
        place[: len(part)] = part
    assert_same_bits(batch.features, padded)


@every_type
def test_clips_and_crops_are_read_the_quick_way(store, expected, dtype, monkeypatch):
    monkeypatch.delattr(rows.ShardReader, "read")
    random = np.random.default_rng(0)
    assert store.dtype == dtype
    for position, clip in enumerate(expected):
        assert_same_bits(store[position], clip)
        assert store[position].flags.owndata
        for start, stop in random.integers(-len(clip) - 3, len(clip) + 3, (6, 2)):
            assert_same_bits(store.read(IDS[position], start, stop), clip[start:stop])
        assert_same_bits(store.read(position, 16), clip[16:])


@every_type
def test_a_crop_reads_only_its_chunks(store, dtype, monkeypatch):
    sizes, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *call: sizes.append(read(*call)) or sizes[-1])
    store.read(2, 900, 901)
    assert sizes == [1284] * (2 if dtype == "uint8" else 1)


@every_type
def test_a_clip_is_read_again_without_the_rest_of_its_chunks(store, expected, dtype, monkeypatch):
    sizes, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *call: sizes.append(read(*call)) or sizes[-1])
    assert_same_bits(store[3], expected[3])
    assert_same_bits(store[3], expected[3])
    assert_batch(store.batch([3]), [expected[3]])
    own_bytes = DIMS * {"float32": 4, "float16": 2, "uint8": 1 + encoding.SCALING_ROWS}[dtype]
    assert sizes == [1284, own_bytes, own_bytes]


@every_type
def test_a_clip_that_is_read_again_is_still_checked_from_end_to_end(copy, expected, dtype):
    store = distmfcc.open(copy)
    grid, position = store._features.grid, 4
    start = store._index.entries("start")[position]
    assert_same_bits(store[position], expected[position])
    assert store._features._seals[position]
    for row in range(start - grid.lead_rows, start + len(expected[position])):
        shard, within = divmod(row, grid.shard_rows)
        first = within * grid.row_bytes + within // grid.chunk_rows * layout.CHECKSUM_BYTES
        for at in (first, first + grid.row_bytes - 1):
            flip_a_bit(layout.shard_path(copy, shard), at)
            with pytest.raises(StoreError, match="a checksum does not match"):
                store[position]
            flip_a_bit(layout.shard_path(copy, shard), at)
    assert_same_bits(store[position], expected[position])


@every_type
def test_batches(store, expected):
    wanted = [9, 1, 2, 9, 30]
    parts = [expected[position] for position in wanted]
    assert_batch(store.batch(np.array(wanted)), parts)
    assert_batch(store.batch([IDS[9], 1, np.int16(2), 9, IDS[30]], pad=-23), parts, -23)
    assert_batch(store.batch([1]), [expected[1]])
    starts, out = [0, 0, 1000, 500, 3], np.full((6, 50, 30), np.nan, np.float32)
    batch = store.batch(iter(wanted), np.array(starts), 40, out=out)
    assert_batch(batch, [part[start:][:40] for part, start in zip(parts, starts, strict=True)])
    assert batch.features.flags.c_contiguous
    assert batch.features.ctypes.data == out.ctypes.data
    assert np.isnan(out.reshape(-1)[batch.features.size :]).all()


def test_the_disk_hears_of_a_batch_only_if_the_last_needed_it(store, expected, monkeypatch):
    asked, counts = [], iter([8, 8, 16])
    monkeypatch.setattr(read_ahead, "_blocks_read", counts.__next__)
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *span: asked.append(span[:2]))
    start = Column(store.path / "index-1/start").read_all().item(3) % 256
    for times in (1, 1, 2):
        assert_batch(store.batch([1, 3]), [expected[1], expected[3]])
        assert asked == [(start // 16 * 1284, 1284)] * times


@pytest.mark.parametrize("shape", [(251, 80), (252, 80), (1000, 80), (2000, 13)])
def test_bytes_decode_alike_however_many_rows_there_are(shape):
    random = np.random.default_rng(0)
    stored = random.integers(256, size=shape, dtype=np.uint8)
    scaling = random.standard_normal((2, shape[1]), np.float32)
    assert_same_bits(encoding.decode(stored, scaling), stored * scaling[1] + scaling[0])


def test_every_half_widens_as_by_a_cast():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)]
    for some in (finite, halves[: 1 << 15], halves[1 << 15 :], finite[:9]):
        widen(some, out := np.empty(len(some), np.float32))
        assert_same_bits(out, some.astype(np.float32))


@every_type
def test_a_damaged_shard_gives_the_right_bits_or_an_error(copy, expected, dtype):
    """Also to a reader that has seen it sound."""
    random, earlier, errors = np.random.default_rng(0), distmfcc.open(copy), 0
    list(earlier)
    for damage in [*damaging.OF_ANY_FILE, damaging.mark_a_chunk_absent] * 2:
        path = random.choice(sorted(copy.glob("features/c/*/0")))
        content = path.read_bytes()
        damage(path, random)
        for store in (earlier, distmfcc.open(copy)):
            for position, clip in enumerate(expected):
                try:
                    assert_same_bits(store[position], clip)
                    assert_batch(store.batch([position], [20], 9), [clip[20:29]])
                except StoreError:
                    errors += 1
        path.write_bytes(content)
    assert errors > 20


def test_chunks_may_lie_in_any_order(copy, expected):
    for path in copy.glob("features/c/*/0"):
        content = np.fromfile(path, np.uint8)
        chunks, index = content[:-260].reshape(-1, 1284), content[-260:-4].view("<i8")
        index[: 2 * len(chunks) : 2] = np.arange(len(chunks))[::-1] * 1284
        path.write_bytes(
            chunks[::-1].tobytes() + index.tobytes() + layout.checksum(index.tobytes())
        )
    assert_batch(distmfcc.open(copy).batch(range(len(IDS))), expected)


def test_no_file_stays_open_or_outlives_its_deletion(copy):
    before, store = psutil.Process().num_fds(), distmfcc.open(copy)
    store.batch(IDS)
    assert psutil.Process().num_fds() <= before
    shutil.rmtree(copy / "features/c")
    with pytest.raises(StoreError, match="it is missing"):
        store[0]


def test_ids_and_metadata_need_no_whole_column(store, monkeypatch):
    monkeypatch.delattr(Column, "sound_chunks")
    for position in [*range(len(IDS))] * 2:
        assert (store.position(IDS[position]), store.id_at(position)) == (position, IDS[position])
        assert f"other {position}" not in store
    assert 0 not in store
    assert store.values("The text", [59, "clip é0"]) == ["BUCKEROO", "CLIP É0"]
    assert store.values("length", [2, 1]) == [1100, 0]
    assert store.metadata(IDS[2]) == {
        "id": "clip é1",
        "frames": 1100,
        "seconds": 11.0,
        "speaker": "s2",
        "source": "/clip é1",
        "start_seconds": 0,
        "end_seconds": None,
        "channel": None,
        "speed": 1,
        "columns": {"speaker": "s2", "The text": "CLIP É1"},
    }


def new_column(folder, values):
    for path, content in encode_column(values, "clip"):
        put(folder / "index-1/a" / path, content)
    put(folder / "index-1/zarr.json", b"{}")
    return Column(folder / "index-1/a")


@pytest.mark.parametrize("highest", [1, 30, 1 << 32])
def test_the_search_for_a_hash_does_not_need_them_spread(tmp_path, highest):
    hashes = np.sort(np.random.default_rng(0).integers(highest, size=300, dtype=np.uint32))
    column = Entries(new_column(tmp_path, hashes), Room(200))
    for wanted in {0, 31, (1 << 32) - 1, *hashes.tolist(), *(hashes + 1).tolist()}:
        assert clips._first_rank(column, wanted) == hashes.searchsorted(wanted)


@pytest.mark.parametrize("values", [np.arange(-25, 25) << 33, Packed.of(["", "é" * 9] * 25)])
def test_a_chunk_without_room_is_read_once_and_still_checked(tmp_path, monkeypatch, values):
    column, reads, read = new_column(tmp_path, values), Counter(), Disk.read
    sound, some = column.read_all().tolist(), Entries(column, Room(0))
    monkeypatch.setattr(Disk, "read", lambda disk, path: reads.update([path]) or read(disk, path))
    for position in np.random.default_rng(0).integers(50, size=300).tolist():
        assert some[position] == sound[position]
    assert list(reads.values()) == [1, 1, 1]
    assert some[49] == sound[49]
    flip_a_bit(tmp_path / "index-1/a/c/0", 13)
    with pytest.raises(StoreError, match="c/0 is damaged: a checksum does not match"):
        some[1]


def test_memory_is_far_below_that_of_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK_LENGTH", 1 << 14)
    monkeypatch.setattr(entries, "_BLOCK_BYTES", 2048)
    values = np.arange(500_000) << 32
    column = Entries(new_column(tmp_path, values), Room(values.nbytes // 10))
    tracemalloc.start()
    try:
        assert all(column[at] == at << 32 for at in range(0, len(values), 499))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < values.nbytes / 5


def assert_subset(subset, store, positions):
    for each in (subset, pickle.loads(pickle.dumps(subset))):
        for name in ("ids", "lengths", "durations", "speakers", "sources"):
            assert list(getattr(each, name)) == [getattr(store, name)[at] for at in positions]
        assert each.columns["The text"] == [IDS[at].upper() for at in positions]
        assert [at for at, clip_id in enumerate(IDS) if clip_id in each] == sorted(positions)
        assert [each.position(IDS[at]) for at in positions] == list(range(len(each)))
        names, numbers = each.speaker_numbers()
        assert names == sorted(set(each.speakers))
        assert [names[number] for number in numbers] == each.speakers
        for clip, at in zip(each, positions, strict=True):
            assert_same_bits(clip, store[at])


def test_subsets(store):
    order = [59, 3, 0, 44, 10, 2, 23, 17]
    some = store.subset([IDS[at] for at in order])
    assert_subset(some, store, order)
    assert store.subset(dict.fromkeys(some.ids).keys()).ids == some.ids
    assert_subset(store.subset(set(some.ids)), store, sorted(order))
    assert_subset(store.subset(positions=range(50, 5, -9)), store, [50, 41, 32, 23, 14])
    assert_subset(store.subset(speakers=["s6"]), store, list(range(6, 60, 7)))
    assert_subset(store.subset(max_seconds=0), store, [1])
    assert_subset(some.subset(speakers={"s3", "s5"}), store, [59, 3, 10, 17])
    assert_subset(some.subset([IDS[2], IDS[59]]), store, [2, 59])
    assert_subset(some.subset(positions=[5, 2, 1], min_seconds=0.64, max_seconds=11), store, [2, 0])
    assert_subset(some.subset([]).subset(speakers=["s1"], min_seconds=1), store, [])
    assert_batch(some.batch([0, IDS[44]]), [store[59], store[44]])
    assert (some.metadata(-1), some.id_at(1)) == (store.metadata(17), IDS[3])
    assert (some.mean.tolist(), some.failures, len(store)) == ([1] * DIMS, {}, 60)
    assert repr(some).endswith(": 8 of 60 clips, 0.00 hours, 20 dims of features in float32>")
    for ask in (some.__getitem__, lambda id: some.batch([id]), lambda id: some.subset([id])):
        with pytest.raises(KeyError, match="clip é0 is in the store, but not in this subset"):
            ask(IDS[1])


def test_a_large_subset_in_the_stores_order_pickles_small():
    positions = np.flatnonzero(np.random.default_rng(0).random(1_200_000) < 0.6)
    pickled = pickle.dumps(select(positions))
    assert len(pickled) < 1_200_000 / 7
    loaded = pickle.loads(pickled)
    assert np.array_equal(loaded.positions, positions)
    for own in [*range(0, len(positions), 997), len(positions) - 1]:
        assert (loaded[own], loaded.find(positions.item(own))) == (positions[own], own)


MISTAKES = {
    "store[2:5]": (TypeError, "use `store.batch` or `store.subset`"),
    "store[[2, 5]]": (TypeError, "one position or id"),
    "store[np.array([2])]": (TypeError, "one position or id"),
    "store[True]": (TypeError, "a position or an id, not True"),
    "store[np.True_]": (TypeError, "a position or an id"),
    "store[1.0]": (TypeError, "a position or an id, not 1.0"),
    "store[b'plumless']": (TypeError, "a position or an id"),
    "store[-61]": (IndexError, "no clip -61 in a store of 60"),
    "store['plum']": (KeyError, "plum is not in the store. Its ids are like plumless"),
    "store.position(3)": (TypeError, "An id is a string"),
    "store.read(0, 0.5)": (TypeError, "`start` is a frame's number"),
    "store.batch([])": (ValueError, "at least one clip"),
    "store.batch('plumless')": (TypeError, "`clips` takes a list"),
    "store.batch(3)": (TypeError, "`clips` takes a list"),
    "store.batch([0, -1])": (IndexError, "positions count from 0"),
    "store.batch(np.ones(60, bool))": (TypeError, "not True"),
    "store.batch([0], frames=5)": (ValueError, "both `starts`"),
    "store.batch([0, 2], [0], 5)": (ValueError, "1 entries for 2 clips"),
    "store.batch([0], [-1], 5)": (ValueError, "count from 0"),
    "store.batch([0], [0], 0)": (ValueError, "at least 1"),
    "store.batch([0], [0.5], 5)": (TypeError, "whole numbers"),
    "store.batch([0], out=np.empty(9999))": (TypeError, "float32"),
    "store.batch([0], out=np.empty(9999, 'f4')[::2])": (TypeError, "C-contiguous"),
    "store.batch([0], out=np.empty(9, 'f4'))": (ValueError, "needs 1,280"),
    "store.values('text', [0])": (KeyError, "only The text, id, length, source, speaker"),
    "store.subset('plumless')": (TypeError, "`ids` takes a list"),
    "store.subset([1, 2])": (TypeError, "`ids` takes strings"),
    "store.subset([*IDS, 'a', 'b'])": (KeyError, "a is not in the store (1 more"),
    "store.subset(IDS[:2] * 2)": (ValueError, "'plumless', at position 0, is named twice"),
    "store.subset(IDS, positions=[0])": (ValueError, "not both"),
    "store.subset(positions=[-1])": (IndexError, "positions count from 0"),
    "store.subset(positions=[60])": (IndexError, "no clip 60"),
    "store.subset(positions=[1 << 70])": (IndexError, "no clip 1180591620717411303424"),
    "store.subset(positions=np.ones(2))": (TypeError, "whole numbers"),
    "store.subset(positions=store.lengths > 9)": (TypeError, "flatnonzero"),
    "store.subset(speakers='s1')": (TypeError, "`speakers` takes a list"),
    "store.subset(speakers=['1'])": (KeyError, "no speaker '1'. Its speakers have names like"),
    "store.subset(min_seconds='2')": (TypeError, "is a number"),
    "store.subset(max_seconds=np.nan)": (ValueError, "Give 0 or more"),
    "store.subset(min_seconds=3, max_seconds=2)": (ValueError, "above `max_seconds`"),
    "Store(store.path, '../index-1')": (ValueError, "The current one is index-1"),
    "Store(store.path, '1')": (ValueError, "is not a state"),
}


def test_mistakes_get_clear_errors(store):
    for mistake, (kind, words) in MISTAKES.items():
        with pytest.raises(kind) as raised:
            eval(mistake, globals(), {"store": store})
        assert words in raised.value.args[0], mistake


def test_a_pickle_does_not_take_another_store_for_its_own(store, copy):
    pickled = pickle.dumps(Store(copy, store.state).subset(positions=[3]))
    shutil.rmtree(copy)
    copy.mkdir()
    builder = StoreBuilder(copy, {"features": {}}, DIMS, lambda: None)
    builder.begin([])
    builder.commit(Index.empty())
    assert "a" not in distmfcc.open(copy).subset(max_seconds=None)
    with pytest.raises(StoreError, match="is not the store that was pickled"):
        pickle.loads(pickled)


def test_threads_share_a_store(store, expected):
    wanted = np.random.default_rng(0).integers(len(IDS), size=(40, 8)).tolist()
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda some: store.batch([IDS[at] for at in some]), wanted)
        for batch, some in zip(batches, wanted, strict=True):
            assert_batch(batch, [expected[at] for at in some])


def test_a_fork_does_not_wait_for_a_thread_that_it_lacks(store, expected, monkeypatch):
    read, parent = Disk.read, os.getpid()
    reading, forked = threading.Event(), threading.Event()

    def slowly(disk, path):
        if os.getpid() == parent:
            reading.set()
            forked.wait(60)
        return read(disk, path)

    monkeypatch.setattr(Disk, "read", slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.read, 5)
        assert reading.wait(60)
        assert in_a_fork(lambda: assert_same_bits(store[5], expected[5]), forked.set)


def in_a_fork(check, meanwhile=lambda: None):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    meanwhile()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.fixture(scope="module")
def in_bucket(made):
    with only_object_store() as server:
        yield SimpleNamespace(server=server, url=server.new_bucket().upload(made["uint8"][0], "a"))


@pytest.mark.parametrize("dtype", ["uint8"])
@pytest.mark.parametrize("run", [lambda check: check() or True, in_a_fork], ids=["here", "forked"])
def test_a_batchs_requests_are_in_flight_at_once(in_bucket, store, expected, run):
    server, starts = in_bucket.server, Column(store.path / "index-1/start").read_all()
    wanted = [0, 25, 50]
    assert len({*(starts[wanted] - 8) // 1024}) == 3
    meetings = {"places": 6, "shard indexes": 3, "rows": 3}
    waiting = {kind: threading.Barrier(count) for kind, count in meetings.items()}
    seen, lock = Counter(), threading.Lock()

    def wait_for_the_others(request, _):
        kind = None
        if "/start/c/" in request.path or "/length/c/" in request.path:
            kind = "places"
        elif "/features/c/" in request.path:
            kind = "shard indexes" if "=-" in request.headers["Range"] else "rows"
        with lock:
            seen[kind] += 1
            is_early = kind and seen[kind] <= meetings[kind]
        if is_early:
            waiting[kind].wait(30)

    server.fault = None
    remote = distmfcc.open(in_bucket.url)
    server.fault = wait_for_the_others
    assert run(lambda: assert_batch(remote.batch(wanted), [expected[at] for at in wanted]))
    assert not any(barrier.broken for barrier in waiting.values())
    assert all(seen[kind] >= count for kind, count in meetings.items())


@pytest.mark.parametrize("dtype", ["uint8"])
def test_a_bucket_is_asked_once_for_what_clips_share(in_bucket, expected):
    server = in_bucket.server
    server.fault, remote = None, distmfcc.open(in_bucket.url)
    server.requests.clear()
    assert_batch(remote.batch(IDS[4:12]), expected[4:12])
    asked = Counter((each.path, each.headers.get("Range", "=-")) for each in server.requests)
    assert {count for (_, span), count in asked.items() if "=-" in span} == {1}
    server.fault = lambda request, _: "/features/c/" in request.path and error(403, "AccessDenied")
    with pytest.raises(StoreError, match="access is denied"):
        remote.batch([4, 5, 6])


@pytest.mark.parametrize("dtype", ["uint8"])
def test_a_fork_needs_no_listing_of_the_bucket(in_bucket, store):
    def check():
        assert remote.metadata(IDS[7]) == store.metadata(7)
        assert remote.values("speaker", [3]) == ["s3"]
        assert remote.subset(speakers=["s3"]).ids == IDS[3::7]

    in_bucket.server.fault = None
    remote = distmfcc.open(in_bucket.url)
    assert in_a_fork(check)


def test_a_store_that_is_made_again_under_its_reader_is_noticed(copy):
    store = Store(copy)
    store.batch([0, 3])
    shutil.rmtree(copy)
    write_store(copy, "float32")
    for read in (lambda: store[0], lambda: store.batch([0, 3]), lambda: store.speakers):
        with pytest.raises(StoreError, match="deleted since the store was opened"):
            read()
