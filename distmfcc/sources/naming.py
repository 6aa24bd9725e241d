"""The names of the clips that one entry gives, and of their speakers.

A channel that a manifest names adds nothing to the name.
"""

import re
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import ranks_in_runs
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.options import AudioOptions
from distmfcc.sources.clips import Clips, Files, Positions
from distmfcc.sources.variants import channel_and_speed

_SUFFIXES = re.compile(rb"(?:(_ch\d+)(_sp[\d.]+)?|(_sp[\d.]+))\Z")


def has_variants(audio: AudioOptions) -> bool:
    return audio.channel == "each" or audio.speeds != (1.0,)


def suffix_of(audio: AudioOptions, variant: int) -> bytes:
    channel, number = channel_and_speed(variant, audio.speeds)
    speed = audio.speeds[number]
    is_one_of_each = audio.channel == "each" and channel >= 0
    return (f"_ch{channel}" * is_one_of_each + f"_sp{speed}" * (speed != 1)).encode()


def variants_of(files: Files, audio: AudioOptions, entries: Positions) -> NDArray[np.int64]:
    """Of clips, given the entry of each."""
    ranks = ranks_in_runs(entries)
    if files.segments is None or audio.channel != "each":
        return ranks
    return np.asarray(ranks - len(audio.speeds) * (files.segments["channel"][entries] >= 0))


def names_of_clips(
    names: Packed, audio: AudioOptions, positions: Positions, variants: NDArray[np.int64]
) -> Packed:
    """`names` are of entries, and `positions` give each clip's entry.

    Speakers get suffixes too: a faster voice, or the other side of a call, is another speaker.
    """
    if not (has_variants(audio) and len(positions)):
        return names.take(positions)
    is_first, lowest = np.diff(positions, prepend=-1) != 0, variants.min()
    endings = [suffix_of(audio, variant) + b"\0" for variant in range(lowest, variants.max() + 1)]
    parts = np.empty((len(positions), 2), object)
    parts[:, 0] = np.array(list(names.take(positions[is_first])), object)[is_first.cumsum() - 1]
    parts[:, 1] = np.array(endings, object)[variants - lowest]
    return Packed.from_data(b"".join(parts.reshape(-1).tolist()))


def ids_of_entries(ids: Packed, audio: AudioOptions, variants: NDArray[np.int64]) -> Packed:
    """Undoes `names_of_clips`."""
    if not has_variants(audio):
        return ids
    suffixes = {variant: suffix_of(audio, variant) for variant in np.unique(variants).tolist()}
    plain = map(bytes.removesuffix, ids, map(suffixes.__getitem__, variants.data))
    return Packed.from_data(b"\0".join([*plain, b""]))


def refuse_taken_ids(
    clips: Clips,
    audio: AudioOptions,
    others: Packed | None = None,
    have_any_channel: NDArray[np.bool_] | None = None,
) -> None:
    """An id that gets no channel's suffix may end as another's does with its suffixes.

    `others` are entries that a store holds besides, each with or without a channel of its own.
    """
    ids, segments, is_each = clips.ids, clips.files.segments, audio.channel == "each"
    ids = ids + others if others else ids
    if not (has_variants(audio) and (b"_ch" in ids.data or b"_sp" in ids.data)):
        return
    gets_channels = np.full(len(ids), is_each)
    gets_channels[len(clips) :] &= True if have_any_channel is None else have_any_channel
    if segments is not None:
        gets_channels[clips.positions[segments["channel"] >= 0]] = False
    speeds = {suffix_of(audio, -1 - number) for number in range(len(audio.speeds))}
    known = dict(zip(ids, gets_channels.tolist(), strict=True))
    for clip_id in compress(ids, ~gets_channels):
        if not (found := _SUFFIXES.search(clip_id)):
            continue
        channel, speed = found[1] or b"", found[2] or found[3] or b""
        cases = [(channel + speed, True)] * bool(channel) + [(speed, False)] * bool(speed)
        for suffix, needs_channels in cases * (not speed or {speed, b""} <= speeds):
            if known.get(plain := clip_id.removesuffix(suffix)) == needs_channels:
                option = "channel" if needs_channels else "speeds"
                raise JobError(
                    f"audio.{option}: a clip of {plain.decode()} would have the id of "
                    f"{clip_id.decode()}. Leave that out, or rename it."
                )


def find_speakers(ids: Packed, pattern: str) -> Packed:
    expression = re.compile(pattern)
    group = min(expression.groups, 1)

    def speaker_of(clip_id: str) -> str:
        match = expression.search(clip_id)
        if not (match and match[group]):
            raise JobError(
                f"speaker_pattern: {pattern} finds no speaker in the id {clip_id!r}. "
                "Change it so that it matches every id."
            )
        return str(match[group])

    return Packed.of(speaker_of(clip_id.decode()) for clip_id in ids)
