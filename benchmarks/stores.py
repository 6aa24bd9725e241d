"""Stores shaped like LibriSpeech's, made in seconds from any folder of speech."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import distmfcc
from benchmarks.corpus import RATE, clip_lengths, read_speech
from distmfcc.basics.packed import Packed
from distmfcc.store import encoding, layout
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.index import Index, Summary
from distmfcc.store.writer import FeatureArray, RowWriter

FRAMES_PER_SECOND = 100

Clips = dict[str, NDArray[np.float32]]

_PRESET = "lhotse-fbank"
_CLIPS_PER_SPEAKER = 100


def speech_features(speech: Path, hours: float) -> Clips:
    """80 bins, 12.3 s a clip on average. The clips are views of the same frames, and overlap."""
    frames = distmfcc.extract(read_speech(speech, RATE), RATE, _PRESET, "cpu")
    random = np.random.default_rng(0)
    lengths = _lengths(random, round(hours * 3600 / 12.3))
    starts = random.integers(len(frames), size=len(lengths))
    frames = np.resize(frames, (len(frames) + lengths.max(), frames.shape[1]))
    places = zip(map(clip_id, range(len(lengths))), starts, starts + lengths, strict=True)
    return {name: frames[start:stop] for name, start, stop in places}


def clip_id(position: int) -> str:
    return f"{position // _CLIPS_PER_SPEAKER}-121119-{position % _CLIPS_PER_SPEAKER:04d}"


def write_store(path: Path, clips: Clips, dtype: str = "float32") -> distmfcc.Store:
    builder = _begin(path, dtype, next(iter(clips.values())).shape[1])
    writer = RowWriter(FeatureArray(path))
    places = [writer.add(encoding.encode_clip(rows, dtype)) for rows in clips.values()]
    writer.finish()
    starts = np.array([place.start for place in places]) + builder.grid.lead_rows
    builder.commit(_index(Packed.of(clips), starts, np.array(list(map(len, clips.values())))))
    return distmfcc.open(path)


def write_large_store(path: Path, clips: Clips, count: int) -> None:
    """With a whole index and speaker CMVN. Its shards would take terabytes, so all are one."""
    builder = _begin(path, "float32", 80, cmvn="mean-variance", cmvn_scope="speaker")
    grid, random = builder.grid, np.random.default_rng(0)
    rows = np.concatenate(list(clips.values())[:100])
    FeatureArray(path).put(np.resize(rows, (grid.shard_rows, grid.dims)))
    lengths = _lengths(random, count)
    for shard in range(1, lengths.sum() // grid.shard_rows + 1):
        (path / layout.SHARDS / str(shard)).symlink_to("0")

    index = _index(_ids(count), lengths.cumsum() - lengths, lengths)
    groups = index.clips["cmvn_group"] = np.arange(count) // _CLIPS_PER_SPEAKER
    shape = groups[-1] + 1, grid.dims
    cmvn = {
        "cmvn_name": Packed.of(map(str, range(shape[0]))),
        "cmvn_frames": np.bincount(groups, lengths).astype(np.int64),
        "cmvn_shift": np.resize(rows.mean(axis=0), shape),
        "cmvn_scale": np.resize(1 / rows.std(axis=0), shape),
    }
    moments = {"mean": rows.mean(axis=0, dtype=float), "variance": rows.var(axis=0, dtype=float)}
    index.statistics = Summary(int(lengths.sum()), moments, cmvn)
    builder.commit(index)


def _ids(count: int) -> Packed:
    """`clip_id` of each, with one step for a speaker."""
    endings = ["", *(clip_id(clip).removeprefix("0") + "\0" for clip in range(_CLIPS_PER_SPEAKER))]
    speakers = map(str, range(count // _CLIPS_PER_SPEAKER + 1))
    return Packed.from_data("".join(each.join(endings) for each in speakers).encode()).part(
        0, count
    )


def _lengths(random: np.random.Generator, count: int) -> NDArray[np.int64]:
    return (clip_lengths(random, count) * FRAMES_PER_SECOND).astype(np.int64)


def _begin(path: Path, dtype: str, dims: int, **features: Any) -> StoreBuilder:
    job = distmfcc.Job(input=path.parent, output=path, features={"preset": _PRESET, **features})
    path.mkdir(parents=True)
    builder = StoreBuilder(
        path, job.stored_options() | {"store": {"dtype": dtype}}, dims, lambda: None
    )
    builder.begin([])
    return builder


def _index(ids: Packed, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Index:
    samples = lengths * (RATE // FRAMES_PER_SECOND)
    index = Index({"id": ids, "start": starts, "length": lengths, "samples": samples})
    speakers = range(len(index) // _CLIPS_PER_SPEAKER + 1)
    repeated = "".join(f"{speaker}\0" * _CLIPS_PER_SPEAKER for speaker in speakers)
    index.carry("speaker", Packed.from_data(repeated.encode()).part(0, len(index)))
    return index
