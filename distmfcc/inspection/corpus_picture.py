"""An overview of a store: durations, columns, speakers and failures."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from distmfcc.basics.wording import hours_text, plural, size_text
from distmfcc.inspection.drawing import COLOUR, Meaning, new_figure, set_text, shortened
from distmfcc.inspection.durations import Durations
from distmfcc.inspection.result import Info
from distmfcc.inspection.summary import info
from distmfcc.store.table import Table

_BINS, _SPEAKERS_NAMED, _KINDS_SHOWN = 50, 16, 6
_SAMPLED_CLIPS, _SAMPLED_FRAMES = 300, 3000
_FAILURE_COLOUR = "#b5473a"


def draw(table: Table) -> Figure:
    about = info(table.store)
    facts = [
        plural(about.clips, "clip"),
        f"{hours_text(about.hours)} hours",
        f"{about.dims} dims of {about.dtype}",
        table.features.kind if about.differences else about.preset,
        size_text(about.bytes),
        plural(about.failed, "failure"),
    ]
    drawings = [_draw_durations] * bool(about.clips) + [_draw_columns] * bool(about.frames)
    drawings += [_draw_speakers] * bool(about.speakers) + [_draw_failures] * bool(about.failures)
    rows = max(1, -(-len(drawings) // 2))
    figure = new_figure(11, 3.2 * rows, table.store.path.name, " · ".join(facts))
    grid = figure.add_gridspec(rows, 2)
    for number, drawing in enumerate(drawings):
        row, column = divmod(number, 2)
        is_alone = column == 0 and number == len(drawings) - 1
        drawing(figure.add_subplot(grid[row, :] if is_alone else grid[row, column]), table, about)
    return figure


def _draw_durations(axes: Axes, table: Table, about: Info) -> None:
    found = Durations.of(table.whole("samples"), table.audio.sample_rate, _BINS)
    if np.ptp(np.diff(found.edges)) < 1e-6:
        axes.stairs(found.counts, found.edges, fill=True, color=COLOUR)
    else:  # a long tail, in which a single clip should show
        is_log = max(found.counts) >= 100
        axes.bar(
            range(len(found.counts)), found.counts, 0.95, align="edge", color=COLOUR, log=is_log
        )
        labels = [f"{edge:,.10g}" for edge in found.edges]
        axes.set_xticks(range(len(labels)), labels, rotation=45 * (len(labels) > 12))
        axes.set_ylim(bottom=0.5 * is_log)
    if axes.get_yscale() == "linear":
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params("y", which="minor", left=False, labelleft=False)
    title = (
        f"Durations: {found.shortest:,.2f} to {found.longest:,.2f} s, median {found.median:,.2f}"
    )
    axes.set(title=title, xlabel="Seconds", ylabel="Clips")


def _draw_columns(axes: Axes, table: Table, about: Info) -> None:
    """The static ones. A level would dwarf the others, so it is given in figures."""
    meaning, title = Meaning.of(table), "Mean ± standard deviation"
    has_statistics = "statistics_frames" in table.index.attributes
    if has_statistics and not (table.is_subset or table.features.is_normalised_on_reading):
        mean, spread = table.store.mean, np.sqrt(table.store.variance)
    else:
        mean, spread = _of_a_sample(table)
        title += ", of a sample"
    skipped = int(bool(meaning.level))
    if meaning.level:
        title += f"\n{meaning.level}: {mean[0]:,.1f} ± {spread[0]:,.1f}"
    mean, spread = (each[skipped : skipped + meaning.size] for each in (mean, spread))
    numbers = meaning.first + np.arange(meaning.size)
    if meaning.hz is None:
        axes.errorbar(numbers, mean, spread, fmt="o", markersize=3, color=COLOUR)
        axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    else:
        axes.fill_between(numbers, mean - spread, mean + spread, color=COLOUR, alpha=0.25, lw=0)
        axes.plot(numbers, mean, color=COLOUR)
    meaning.mark(axes.xaxis, 7, "\n")
    axes.set(title=title, xlabel=meaning.axis, ylabel=meaning.unit)


def _of_a_sample(table: Table) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For features that the stored statistics do not describe."""
    random, store = np.random.default_rng(0), table.store
    places = np.flatnonzero(store.lengths)
    places = random.choice(places, min(len(places), _SAMPLED_CLIPS), replace=False)
    starts = random.integers(np.maximum(store.lengths[places] - _SAMPLED_FRAMES, 0) + 1)
    sums, frames = np.zeros((2, store.dims)), 0
    for place, start in zip(places.tolist(), starts.tolist(), strict=True):
        rows = store.read(place, start, start + _SAMPLED_FRAMES).astype(np.float64)
        sums += rows.sum(axis=0), np.square(rows).sum(axis=0)
        frames += len(rows)
    mean, squares = sums / frames
    return mean, np.sqrt(np.maximum(squares - mean**2, 0))


def _draw_speakers(axes: Axes, table: Table, about: Info) -> None:
    samples: Counter[str] = Counter()
    for block in table.blocks("speaker", "samples"):
        for name, count in zip(block["speaker"].tolist(), block["samples"].tolist(), strict=True):
            samples[name] += count
    del samples[""]
    names, counts = zip(*samples.most_common(), strict=True)
    seconds = np.array(counts) / table.audio.sample_rate
    units = [("Hours", 3600), ("Minutes", 60)]
    unit, size = next((each for each in units if seconds[0] >= 2 * each[1]), ("Seconds", 1))
    axes.set_title(plural(len(names), "speaker"))
    if len(names) <= _SPEAKERS_NAMED:
        axes.barh(range(len(names)), seconds / size, 0.7, color=COLOUR)
        axes.set(yticks=range(len(names)), ylim=(max(len(names), 4) - 0.5, -0.5), xlabel=unit)
        labels = [shortened(name, 18) for name in names]
        for label, text in zip(axes.set_yticklabels(labels, parse_math=False), labels, strict=True):
            set_text(label, text)
    else:
        ranks = np.unique(np.linspace(0, len(names), 2000).astype(int))
        axes.stairs(seconds[ranks[:-1]] / size, ranks, fill=True, color=COLOUR)
        axes.set(xlabel="Speakers, from the most audio to the least", ylabel=unit)
        axes.set(xlim=(0, len(names)))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        if seconds[0] > 30 * np.median(seconds) > 0:
            axes.set_yscale("log")


def _draw_failures(axes: Axes, table: Table, about: Info) -> None:
    bars = [(kind.cause, kind.clips) for kind in about.failures]
    if rest := bars[_KINDS_SHOWN:]:
        bars[_KINDS_SHOWN:] = [(plural(len(rest), "other reason"), sum(each for _, each in rest))]
    axes.barh(range(len(bars)), [count for _, count in bars], 0.35, color=_FAILURE_COLOUR)
    for row, (cause, count) in enumerate(bars):
        label = axes.annotate("", (0, row - 0.24), (3, 0), textcoords="offset points", size=8)
        set_text(label, f"{count:,}: {shortened(cause, 72)}")
        label.set_in_layout(False)
    axes.set(title="Failures", xlabel="Clips", yticks=[], ylim=(max(len(bars), 4) - 0.6, -0.75))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
