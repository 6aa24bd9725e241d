"""Ids and speakers as Kaldi's keys: single words, in one order by utterance and by speaker."""

import re
from itertools import pairwise
from typing import NamedTuple

from distmfcc.integrations.exports.common import percent_encoded

_NOT_IN_A_KEY = re.compile(r"[%\s\x00-\x1f\x7f-\x9f]")
_LOWEST = "!"
"""It sorts before all else that a key may have."""
_NOT_IN_A_SPEAKER = re.compile(f"{_NOT_IN_A_KEY.pattern}|{_LOWEST}")


class Keys(NamedTuple):
    """All are in the order of the keys, which for UTF-8 is that of the C locale."""

    places: list[int]
    """Among the ids that were given."""
    utterances: list[str]
    speakers: list[str]


def keys_of(ids: list[str], speakers: list[str] | None) -> Keys:
    """A clip with no speaker is its own, as Kaldi advises."""
    words = [_NOT_IN_A_KEY.sub(percent_encoded, each) for each in ids]
    if speakers is None:
        return _in_order(words, words)
    known = {each: _NOT_IN_A_SPEAKER.sub(percent_encoded, each) for each in set(speakers)}
    taken = set(known.values())

    def of_its_own(clip_id: str) -> str:
        name = _NOT_IN_A_SPEAKER.sub(percent_encoded, clip_id)
        return f"{name}%" if name in taken else name

    names = [known[name] or of_its_own(each) for name, each in zip(speakers, ids, strict=True)]
    keys = _in_order(words, names)
    for joint in ("-", _LOWEST):
        if _is_one_order(keys):
            break
        keys = _in_order(list(map(joint.join, zip(names, words, strict=True))), names)
    return keys


def _in_order(utterances: list[str], speakers: list[str]) -> Keys:
    places = sorted(range(len(utterances)), key=utterances.__getitem__)
    return Keys(places, [utterances[at] for at in places], [speakers[at] for at in places])


def _is_one_order(keys: Keys) -> bool:
    are_distinct = all(first != second for first, second in pairwise(keys.utterances))
    return are_distinct and all(first <= second for first, second in pairwise(keys.speakers))
