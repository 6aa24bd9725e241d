"""Makes a store's next index, of the earlier one and of what a run has computed."""

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.planning.growth import Update
from distmfcc.planning.order import Order
from distmfcc.sources.clips import Positions
from distmfcc.sources.naming import names_of_clips
from distmfcc.sources.origins import IF_ABSENT, origins_of
from distmfcc.store.index import Columns, Failure, Index, joined, taken

OLD_FEATURES_STAY = "The features from an earlier run stay"


def next_failures(order: Order, reasons: dict[int, str]) -> dict[str, Failure]:
    """`reasons` are by position in the listing."""
    update, listed = order.update, order.listing.clips
    if not reasons:
        return _by_input(update.others_failures)
    positions = np.array(sorted(reasons), np.int64)
    sources = listed.files.sources().take(listed.files.files_of(listed.entries_at(positions)))
    has_rows = np.isin(positions, update.positions[~update.is_pruned]).tolist()
    failures = update.others_failures.copy()
    for at, source, is_kept in zip(positions.tolist(), sources, has_rows, strict=True):
        reason = f"{reasons[at]}. {OLD_FEATURES_STAY}" if is_kept else reasons[at]
        failures[listed.ids[at].decode()] = Failure(reason, source.decode(), update.own_input)
    return _by_input(failures)


def next_index(order: Order, computed: Columns, failures: dict[str, Failure]) -> Index:
    """With no statistics yet. Inputs come in turn, each with its clips in its own order."""
    update, earlier = order.update, order.update.earlier
    stays = ~update.are_replaced(computed["position"]) & ~update.is_pruned
    clips = computed
    if (is_current := stays & update.is_unchanged).any():
        current = earlier.clips | {"position": update.positions}
        current = taken({name: current[name] for name in computed}, np.flatnonzero(is_current))
        clips = joined(computed, current)
    clips = taken(clips, clips["position"].argsort(stable=True))
    positions = clips.pop("position")
    clips, texts = _described(order, clips, positions)

    if len(kept := np.flatnonzero(stays & ~update.is_unchanged)):
        names = [name for name in earlier.clips if name in clips or name.startswith("source")]
        names = [name for name in names if name not in earlier.carried.values()]
        old = taken({name: earlier.clips[name] for name in names}, kept)
        old["source_input"] = earlier.input_numbers[kept]
        clips["source_input"] = np.full(len(positions), update.own_input)
        old_texts = taken(earlier.texts(), kept)
        old_texts = {name: each for name, each in old_texts.items() if len(each.data) > len(each)}
        inputs = np.append(clips["source_input"], old["source_input"])
        in_order = np.lexsort((np.append(positions, _neighbours(update)[kept]), inputs))
        clips = taken(_joined_with_blanks(clips, len(positions), old, len(kept)), in_order)
        texts = taken(_joined_with_blanks(texts, len(positions), old_texts, len(kept)), in_order)
    elif len(update.inputs) > 1:
        clips["source_input"] = np.full(len(positions), update.own_input)
    index = Index(clips, update.inputs, failures)
    for name, values in texts.items():
        index.carry(name, values)
    return index


def _by_input(failures: dict[str, Failure]) -> dict[str, Failure]:
    return dict(sorted(failures.items(), key=lambda item: item[1].input))


def _described(order: Order, clips: Columns, positions: Positions) -> tuple[Columns, Columns]:
    """With what the listing says of each, which may be news; and the input's own columns."""
    listed = order.listing.clips
    naming = order.job.audio, positions, clips.get("variant", positions[:0])
    origins = origins_of(listed.files, listed.mtimes_ns, listed.entries_at(positions))
    texts = {} if order.speakers is None else {"speaker": names_of_clips(order.speakers, *naming)}
    for name, values in listed.columns.items():
        if name != "speaker":
            texts[name] = values.as_text().take(positions)
    return {"id": names_of_clips(listed.ids, *naming)} | clips | origins, texts


def _neighbours(update: Update) -> Positions:
    """For each earlier clip, the position of the last listed one of its input up to it, or -1.

    So a clip whose source has gone keeps its place.
    """
    positions = np.append(update.positions, -1)
    last = np.maximum.accumulate(np.where(positions >= 0, np.arange(len(positions)), -1))
    return np.where(update.earlier.input_numbers == update.own_input, positions[last[:-1]], -1)


def _joined_with_blanks(first: Columns, count: int, second: Columns, more: int) -> Columns:
    def filled(columns: Columns, length: int) -> Columns:
        return {
            name: columns[name] if name in columns else _blanks(name, like, length)
            for name, like in (first | second).items()
        }

    return joined(filled(first, count), filled(second, more))


def _blanks(name: str, like: object, length: int) -> object:
    is_text = isinstance(like, Packed)
    return Packed.from_data(bytes(length)) if is_text else np.full(length, IF_ABSENT[name])
