"""Computes stored clips again, with a job's own worker and a temporary store."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Rows
from distmfcc.job import Job, StoreOptions
from distmfcc.planning.resources import Share
from distmfcc.planning.tasks import Task
from distmfcc.running.worker import Worker
from distmfcc.sources.naming import ids_of_entries, variants_of
from distmfcc.sources.origins import Origins, column_of, files_of_origins
from distmfcc.store import layout
from distmfcc.store.durable import write_json
from distmfcc.store.records import DoneRecord, record_path
from distmfcc.store.rows import RowReader


@dataclass(frozen=True)
class Recomputed:
    """Its clips are numbered as they were given."""

    reader: RowReader
    places: dict[int, tuple[int, int]]
    """The start and length of each that its source still gives."""

    def rows(self, clip: int) -> Rows:
        return self.reader.read(*self.places[clip])


@contextmanager
def recomputed(
    job: Job, origins: Origins, ids: Packed, variants: NDArray[np.int64]
) -> Iterator[Recomputed]:
    """An entry gives all its variants at once, and the others are not used. Nothing is rounded."""
    entry_ids = ids_of_entries(ids, job.audio, variants)
    files = files_of_origins(origins)
    task = Task("check", 0, files, entry_ids, column_of(origins, "source_mtime_ns"))
    grid = layout.Grid.for_dims(build_recipe(job.features, job.audio.sample_rate).dims)
    with tempfile.TemporaryDirectory(prefix="distmfcc-verify-") as folder:
        store = Path(folder)
        (store / layout.SHARDS).mkdir(parents=True)
        (store / layout.WORK).mkdir()
        write_json(store / layout.FEATURES / layout.METADATA, grid.metadata(0))
        in_float32 = job.model_copy(update={"output": store, "store": StoreOptions()})
        with closing(Worker(in_float32, "cpu", Share.whole_host())) as worker:
            worker.run(task)
        record = DoneRecord.read(record_path(store, task.plan_id, task.number))
        is_wanted = variants_of(files, job.audio, record.source) == variants[record.source]
        clips = np.transpose([record.source, record.start, record.length])[is_wanted].tolist()
        yield Recomputed(RowReader(store), {clip: (start, length) for clip, start, length in clips})
