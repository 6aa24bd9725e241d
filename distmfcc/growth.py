"""Which files of a grown input a finished store has already."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import AudioOptions
from distmfcc.sources.clips import Clips
from distmfcc.sources.naming import suffix_of
from distmfcc.store.destination import other_clips
from distmfcc.store.index import Index


def sources_of(index: Index, listed: Clips, audio: AudioOptions, output: Path) -> NDArray[np.int64]:
    """The position of each stored clip's file. Raises JobError if one has gone or changed."""
    clips = index.clips
    positions = {clip_id: position for position, clip_id in enumerate(listed.ids)}
    variants = clips.get("variant", np.zeros(len(clips["id"]), np.int64)).tolist()
    suffixes = [suffix_of(audio, variant) for variant in range(max(variants, default=0) + 1)]
    file_ids = map(bytes.removesuffix, clips["id"], map(suffixes.__getitem__, variants))
    sources = np.fromiter((positions.get(each, -1) for each in file_ids), np.int64, len(variants))
    is_same = (
        (sources >= 0)
        & (clips["source_size"] == listed.files.sizes[sources])
        & (clips["source_mtime_ns"] == listed.mtimes_ns[sources])
    )
    if not is_same.all():
        raise other_clips(output, f", such as {clips['id'][int(is_same.argmin())].decode()!r}")
    return sources
