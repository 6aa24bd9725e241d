"""Every later release must read these stores to the same bits, and so must the manual's readers."""

import hashlib
import json
import shutil
import struct

import google_crc32c
import numpy as np
import pytest

import distmfcc
from tests.manual import blocks, section
from tests.support import ROOT, assert_same_bits

# Anything that other readers would warn about is a fault in the layout.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

IDS, LENGTHS = ["first", "none", "one", "last"], [23, 0, 1, 38]
DIGESTS = {
    "float16": ["5785b998a6e0bebf", "e3b0c44298fc1c14", "f885a8b591e127d7", "776246ce77a41673"],
    "uint8": ["827658814d8fc50b", "e3b0c44298fc1c14", "88de7e2ec0d5b139", "826844fde1ae2390"],
}
"""The start of the SHA-256 of each clip's float32 values, after its speaker's CMVN."""
FIRST_AND_LAST = {
    "float16": (-1.7041770219802856, 0.018601205199956894),
    "uint8": (-1.69704270362854, 0.011565212160348892),
}


@pytest.fixture(params=DIGESTS)
def dtype(request):
    return request.param


@pytest.fixture
def path(dtype):
    return ROOT / f"tests/stores/format-3-{dtype}"


def digest(rows):
    assert rows.dtype == np.float32
    return hashlib.sha256(rows.tobytes()).hexdigest()[:16]


def test_our_reader(path, dtype):
    store = distmfcc.open(path)
    assert (store.dtype, store.dims, store.speakers) == (dtype, 13, ["a", "a", "a", "b"])
    assert (store.ids, store.lengths.tolist()) == (IDS, LENGTHS)
    assert [*map(digest, store)] == DIGESTS[dtype]
    assert (store["first"].item(0), store["last"].item(-1)) == FIRST_AND_LAST[dtype]
    assert_same_bits(store.read("last", 5, 9), store["last"][5:9])
    assert distmfcc.verify(path).ok


def test_zarr_xarray_and_tensorstore_as_the_manual_uses_them(path, dtype, tmp_path, monkeypatch):
    shutil.copytree(path, tmp_path / "out/corpus.zarr")
    monkeypatch.chdir(tmp_path)
    *readers, cmvn = (text for _, text in blocks(section("store.md", "With other libraries")))
    assert len(readers) == 3
    for clip, expected in enumerate(DIGESTS[dtype]):
        names = {}
        for reader in readers:
            names["features"] = None
            exec((reader + cmvn).replace('"][0]', f'"][{clip}]'), names)
            assert digest(names["features"]) == expected


def test_the_bytes_lie_as_the_manual_says(path, dtype):
    def checked(data):
        assert struct.unpack("<I", data[-4:]) == (google_crc32c.value(data[:-4]),)
        return data[:-4]

    def column(name, data_type):
        [file] = (each for each in (path / "index-1" / name).glob("c/**/*") if each.is_file())
        return np.frombuffer(checked(file.read_bytes()), data_type)

    assert json.loads((path / "zarr.json").read_text())["attributes"]["format_version"] == 3
    texts = b"".join(struct.pack("<I", len(each)) + each.encode() for each in IDS)
    assert column("id", "u1").tobytes() == struct.pack("<I", 4) + texts
    shard = (path / "features/c/0/0").read_bytes()
    offset, size, *absent = struct.unpack("<512Q", checked(shard[-4100:]))
    assert set(absent) == {2**64 - 1}
    rows = np.frombuffer(checked(shard[offset : offset + size]), dtype).reshape(-1, 13)
    assert len(rows) == {"float16": 2048, "uint8": 4096}[dtype]
    start = column("start", "<i8")[3]
    values = rows[start : start + LENGTHS[3]].astype(np.float32)
    if dtype == "uint8":
        scaling = np.frombuffer(rows[start - 8 : start].tobytes(), "<f4")
        values = scaling[:13] + scaling[13:] * values
    shift, scale = (column(name, "<f4")[13:] for name in ("cmvn_shift", "cmvn_scale"))
    assert digest((values - shift) * scale) == DIGESTS[dtype][3]
