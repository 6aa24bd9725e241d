"""`distmfcc info`: what a store holds, from its index alone."""

import numpy as np

from distmfcc.basics.failure_kinds import kinds_of
from distmfcc.basics.wording import size_text
from distmfcc.inspection.durations import Durations
from distmfcc.inspection.result import Info
from distmfcc.inspection.sizes import file_sizes, sizes_of
from distmfcc.presets import nearest_preset
from distmfcc.store import StorePath
from distmfcc.store.backend import backend_of
from distmfcc.store.contents import NotAStore, read_attributes
from distmfcc.store.opening import finished_attributes, place_of
from distmfcc.store.reader import Store
from distmfcc.store.table import StoreLike, Table


def info(store: StoreLike) -> Info:
    """Of a subset, the clips are its own, and all else is the whole store's.

    Raises StoreError, which for an unfinished store says how far it is and how to go on.
    """
    try:
        table = Table(store)
    except NotAStore:
        assert not isinstance(store, Store)
        _explain_if_unfinished(place_of(store))
        raise
    store, rate = table.store, table.audio.sample_rate
    samples, frames, with_frames = table.whole("samples"), 0, 0
    for block in table.blocks("length"):
        frames += int(block["length"].sum())
        with_frames += int(np.count_nonzero(block["length"]))
    attributes, sizes = finished_attributes(store.path), sizes_of(store.path, table.index)
    preset, differences = nearest_preset(table.features.model_dump(mode="json"))
    return Info(
        store=str(store.path),
        state=store.state,
        format_version=attributes["format_version"],
        library_version=attributes["library_version"],
        clips=len(store),
        hours=int(samples.sum()) / rate / 3600,
        frames=frames,
        without_frames=len(store) - with_frames,
        dims=store.dims,
        dtype=store.dtype,
        frame_shift=table.recipe.framing.hop / rate,
        inputs=table.inputs,
        speakers=_count_speakers(table) if "speaker" in table.labels else None,
        columns=[name for name in table.labels if name != "speaker"],
        preset=preset,
        differences=differences,
        options=store.options,
        bytes=sizes.total,
        earlier_states=sizes.earlier_states,
        bytes_of_earlier_states=sizes.bytes_of_earlier_states,
        has_unfinished_update=sizes.has_work,
        durations=Durations.of(samples, rate) if len(samples) else None,
        failures=kinds_of(store.failures.items()),
    )


def _count_speakers(table: Table) -> int:
    names: set[str] = set()
    for block in table.blocks("speaker"):
        names.update(block["speaker"].tolist())
    return len(names - {""})


def _explain_if_unfinished(store: StorePath) -> None:
    attributes = read_attributes(store)
    if attributes is None or "index" in attributes:
        return
    of_input = f" of {', '.join(attributes['input'])}" if attributes.get("input") else ""
    way_on = (
        "A job is writing to it. Wait for that."
        if backend_of(store).is_locked(store)
        else "Its job has stopped. Run the same `distmfcc submit` again, and it goes on from there."
    )
    size = size_text(sum(file_sizes(store).values()))
    raise NotAStore(f"{store} is not finished: it has {size} so far{of_input}. {way_on}")
