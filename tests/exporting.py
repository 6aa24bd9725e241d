"""Stores and short cuts for the tests of `export`, `info` and `plot`."""

import gzip
import json
import os

import numpy as np
from typer.testing import CliRunner

from distmfcc.basics.packed import Packed
from distmfcc.cli import app
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.index import Index
from distmfcc.store.reader import Store
from tests.support import ROOT, encode, put, speech

OLD_STORES = sorted(path.parent for path in ROOT.glob("tests/stores/*/zarr.json"))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def json_lines(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return list(map(json.loads, content.splitlines()))


def write_calls(folder):
    """A manifest of segments of a stereo file: one is too short for a frame, and one fails."""
    put(folder / "call.wav", encode(np.stack([speech(48_000), speech(48_000, 60_000)], axis=1)))
    rows = [
        "id,path,start,end,speaker,text,language,gender,mood",
        'b one,call.wav,0.5,1.5,ann,"two\nlines $5",en,female,calm',
        "a,call.wav,1.2345,2.9,bob,,en,male,",
        "tiny,call.wav,0,0.002,bob,oh,en,male,",
        "lost,lost.wav,0,1,bob,gone,en,male,",
    ]
    return put(folder / "calls.csv", "\n".join(rows).encode())


def with_index(store, path, ids, failures=None, **columns):
    """A store whose clips have these ids and labels, and the rows of `store`'s clips in turn."""
    for file in filter(os.path.isfile, store.path.glob("features/**/*")):
        put(path / file.relative_to(store.path), file.read_bytes())
    earlier = Index.read(store.path / store.state).clips
    places = np.resize(np.flatnonzero(store.lengths), len(ids))
    clips = {name: earlier[name][places] for name in ("start", "length", "samples")}
    index = Index({"id": Packed.of(ids)} | clips, failures=failures or {})
    for name, values in columns.items():
        index.carry(name, Packed.of(values))
    StoreBuilder(path, store.options, store.dims, lambda: None).commit(index)
    return Store(path)
