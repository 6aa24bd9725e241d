"""What a store records of each clip's source, and so which of an input's clips it has already."""

import functools
import operator
import os
from collections.abc import Callable

import numpy as np

from distmfcc.job import Job
from distmfcc.locations import is_url
from distmfcc.packed import Packed
from distmfcc.sources.clips import Clips, Positions
from distmfcc.sources.entries import WHOLE_FILE
from distmfcc.sources.naming import names_of_clips, suffix_of
from distmfcc.sources.origins import origins_of
from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END
from distmfcc.store.destination import other_clips
from distmfcc.store.index import Columns, Index

_IF_ABSENT = {
    "source_size": 0,
    "source_mtime_ns": 0,
    "source_offset": WHOLE_FILE,
    "source_start": 0.0,
    "source_end": TO_THE_END,
    "source_channel": JOBS_CHANNEL,
}


def source_columns(listed: Clips, positions: Positions) -> Columns:
    return origins_of(listed.files, listed.mtimes_ns, listed.entries_at(positions))


def positions_of(index: Index, listed: Clips, speakers: Packed | None, job: Job) -> Positions:
    """Of each stored clip's entry. Raises JobError if one has gone, or would give other rows."""
    clips, count = index.clips, len(index.clips["id"])
    by_id = {clip_id: position for position, clip_id in enumerate(listed.ids)}
    variants = clips.get("variant", np.zeros(count, np.int64))
    suffixes = {variant: suffix_of(job.audio, variant) for variant in np.unique(variants).tolist()}
    plain_ids = map(bytes.removesuffix, clips["id"], map(suffixes.__getitem__, variants.data))
    positions = np.fromiter((by_id.get(each, -1) for each in plain_ids), np.int64, count)

    is_same, now = positions >= 0, source_columns(listed, positions.clip(0))
    for name, usual in _IF_ABSENT.items():
        is_same &= np.asarray(clips.get(name, usual) == now.get(name, usual))
    if "source" in clips and not listed.is_from_folders:
        is_same &= _agree(clips["source"], now["source"], functools.lru_cache(1)(_is_or_has_become))
    if job.features.cmvn_scope == "speaker" and speakers is not None:
        named = names_of_clips(speakers, job.audio, positions.clip(0), variants)
        is_same &= _agree(clips["speaker"], named, operator.eq)
    if not is_same.all():
        raise other_clips(job.output, f", such as {clips['id'][int(is_same.argmin())].decode()!r}")
    return positions


def _agree(stored: Packed, listed: Packed, rule: Callable[[bytes, bytes], bool]) -> np.ndarray:
    if stored.data == listed.data:
        return np.ones(len(stored), bool)
    return np.fromiter(map(rule, stored, listed), bool, len(stored))


def _is_or_has_become(old: bytes, new: bytes) -> bool:
    """A corpus may move. But beside `clean/1.wav`, `noisy/1.wav` is another recording."""
    if old == new or is_url(old.decode()) or os.path.basename(old) != os.path.basename(new):
        return old == new
    return not os.path.exists(old) or (os.path.exists(new) and os.path.samefile(old, new))
