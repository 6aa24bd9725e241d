"""Takes an entry too long for a batch to the store, in memory that does not grow with it.

The clamp and CMVN need the whole clip, so its raw rows wait in a nameless file beside the store.
Nothing is stored until all of it has been decoded.
"""

import os
import tempfile
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from distmfcc.audio.batch import CLIP_COLUMNS, Clips, rows_of
from distmfcc.basics.retries import retried
from distmfcc.engines.base import FEATURE_BYTES, Rows
from distmfcc.routes.encoders import Encoder
from distmfcc.routes.long_clip import LongClip, StoredClip
from distmfcc.routes.pieces import Piece, Shape
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.store.durable import write_errors


class LongRecording:
    """A route decodes each piece, computes `clips_of` it, and gives `keep` the raw rows."""

    def __init__(
        self, shard: Shard, setting: Setting, encoder: Encoder, entry: int, shape: Shape
    ) -> None:
        self._shard, self._encoder, (channels, samples, rate) = shard, encoder, shape
        self._setting, self._recipe = setting, recipe = setting, setting.recipe
        whole = np.zeros(channels, CLIP_COLUMNS)
        whole["samples"], whole["rate"] = samples, rate
        self._clips, self._sources = shard.at_all_speeds(whole, np.full(channels, entry))
        self._frames: list[int] = recipe.frames(
            self._clips["samples"], self._clips["rate"]
        ).tolist()
        self._first_rows = np.cumsum([0, *self._frames]).tolist()
        self._peaks = [-np.inf] * len(self._clips)
        self._lock = threading.Lock()

        self._store = shard.writer.array.store
        with write_errors(self._store):
            folder = shard.writer.array.scratch_folder
            self._spill = retried(partial(tempfile.TemporaryFile, dir=folder))

    def close(self) -> None:
        self._spill.close()

    def clips_of(self, piece: Piece, channels: Clips, first_sample: int) -> Clips:
        """`channels` hold the file's samples from `first_sample` on."""
        speeds = len(piece.excerpts)
        clips = rows_of(channels, np.repeat(np.arange(len(channels)), speeds))
        starts, ends = np.tile(
            [(each.start, each.end) for each in piece.excerpts], (len(channels), 1)
        ).T
        width = clips["size"] // clips["samples"]
        clips["offset"] += (starts - first_sample) * width
        clips["samples"], clips["size"] = ends - starts, (ends - starts) * width
        clips["rate"] = self._clips["rate"]
        clips["seed"] = self._clips["seed"] + starts * self._recipe.sample_rate // clips["rate"]
        return clips

    def keep(self, piece: Piece, clips: Clips, raw: Rows) -> None:
        ends = self._recipe.frames(clips["samples"], clips["rate"]).cumsum()
        for clip, rows in enumerate(np.split(raw, ends[:-1])):
            excerpt = piece.excerpts[clip % len(piece.excerpts)]
            kept = rows[excerpt.skipped_frames :][: excerpt.frames]
            assert len(kept) == excerpt.frames
            if self._recipe.clamp_range is not None:
                peak = self._recipe.peak_of(kept)
                with self._lock:
                    self._peaks[clip] = max(self._peaks[clip], peak)
            with self._shard.clock.timing("write"):
                retried(partial(self._move, os.pwritev, kept, clip, excerpt.first_frame))

    def finish(self) -> None:
        """The entry counts as stored only once all its clips are."""

        def store(clip: int) -> StoredClip:
            raw_rows, peak = partial(self._raw_rows, clip), self._peaks[clip]
            return LongClip(
                self._shard, self._setting, self._encoder, raw_rows, self._frames[clip], peak
            ).store()

        clips = range(len(self._clips))
        stored = [retried(partial(store, clip), self._shard.check) for clip in clips]
        for clip, (place, sums, _) in enumerate(stored):
            self._shard.note(place, sums[None], self._clips[clip:][:1], self._sources[:1])
        if ranges := [each.range for each in stored if each.range is not None]:
            self._shard.fail_misfits(np.stack(ranges), self._sources)

    def _raw_rows(self, clip: int, first: int, end: int) -> Rows:
        self._shard.check()
        rows = np.empty((min(end, self._frames[clip]) - first, self._recipe.raw_dims), np.float32)
        with self._shard.clock.timing("read"):
            self._move(os.preadv, rows, clip, first)
        return rows

    def _move(self, call: Callable[..., int], rows: Rows, clip: int, first_frame: int) -> None:
        """To or from the nameless file. One call may move only a part."""
        left = rows.reshape(-1).view(np.uint8).data
        offset = (self._first_rows[clip] + first_frame) * self._recipe.raw_dims * FEATURE_BYTES
        with write_errors(self._store):
            while left:
                count = call(self._spill.fileno(), [left], offset)
                assert count > 0
                left, offset = left[count:], offset + count
