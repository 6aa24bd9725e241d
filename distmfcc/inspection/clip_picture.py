"""One clip's features over time."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from distmfcc.basics.wording import plural
from distmfcc.errors import JobError
from distmfcc.inspection.drawing import COLOUR, ORDERS, Meaning, new_figure
from distmfcc.presets import nearest_preset
from distmfcc.store.table import Table

Rows = NDArray[np.float32]

_WIDTH = 10
_MOST_STEPS = 3600
_VALUES_AT_A_TIME = 1 << 22


def draw(table: Table, position: int, start: float, end: float | None) -> Figure:
    about, framing, rate = (
        table.store.metadata(position),
        table.recipe.framing,
        table.audio.sample_rate,
    )
    if not about["frames"]:
        figure = new_figure(_WIDTH, 0.8, about["id"], *_notes(table, about, 1))
        figure.text(0.5, 0.25, "This clip is too short for a frame.", size=12, ha="center")
        return figure
    # Frame i is drawn from `origin + i * hop` on, which centres it on its window.
    hop, origin = framing.hop / rate, (framing.start + (framing.length - framing.hop) / 2) / rate
    end = about["seconds"] if end is None else min(end, about["seconds"])
    if not 0 <= start < end:
        raise JobError(
            f"start and end: choose a stretch between 0 and the clip's {about['seconds']:,.2f} s."
        )
    first = min(max(0, math.floor((start - origin) / hop)), about["frames"] - 1)
    stop = min(max(first + 1, math.ceil((end - origin) / hop)), about["frames"])
    step = -(-(stop - first) // _MOST_STEPS)
    rows = _averaged(table, position, first, stop, step)
    span = origin + first * hop, origin + (first + len(rows) * step) * hop

    meaning, orders = Meaning.of(table), table.features.deltas.order + 1
    map_height = 1.7 if orders > 1 else 2.4 if meaning.hz is None else 3.0
    heights = ([0.65] * bool(meaning.level) + [map_height] * bool(meaning.size)) * orders
    figure = new_figure(_WIDTH, sum(heights) + 0.6, about["id"], *_notes(table, about, step))
    panels = list(
        figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights).flat
    )
    unused = iter(panels)
    for order, part in enumerate(np.split(rows, orders, axis=1)):
        if meaning.level:
            _draw_level(next(unused), part[:, 0], span, ORDERS[order] + meaning.level)
        if meaning.size:
            _draw_map(next(unused), part[:, -meaning.size :], span, meaning, order)
    panels[-1].set(xlim=(start, end), xlabel="Seconds")
    figure.align_ylabels(panels)
    return figure


def _averaged(table: Table, position: int, first: int, stop: int, step: int) -> Rows:
    """The mean of every `step` frames. A long clip is never in memory as a whole."""
    frames, parts = step * max(1, _VALUES_AT_A_TIME // (step * table.store.dims)), []
    for at in range(first, stop, frames):
        rows = table.store.read(position, at, min(at + frames, stop))
        bounds = np.arange(0, len(rows), step)
        counts = np.diff(bounds, append=len(rows))
        parts.append(np.add.reduceat(rows, bounds) / counts[:, None].astype(np.float32))
    return np.concatenate(parts)


def _notes(table: Table, about: dict[str, Any], step: int) -> list[str]:
    preset, differences = nearest_preset(table.features.model_dump(mode="json"))
    facts = [
        f"{about['seconds']:,.2f} s",
        f"{plural(about['frames'], 'frame')} of {table.store.dims} dims",
        table.features.kind if differences else preset,
    ]
    facts += [f"each step is the mean of {step:,} frames"] * (step > 1)
    facts += [f"speaker {about['speaker']}"] * bool(about["speaker"])
    text = about["columns"].get("text")
    return [" · ".join(facts)] + [f"“{text}”"] * bool(text)


def _draw_level(axes: Axes, values: Rows, span: tuple[float, float], name: str) -> None:
    edges = np.linspace(*span, len(values) + 1)
    marker = "." if len(values) < 30 else ""
    axes.plot((edges[:-1] + edges[1:]) / 2, values, color=COLOUR, linewidth=0.8, marker=marker)
    axes.set_ylabel(name.replace("log ", "log\n"))


def _draw_map(
    axes: Axes, rows: Rows, span: tuple[float, float], meaning: Meaning, order: int
) -> None:
    """The colours leave out the most extreme values, such as those of digital silence."""
    if order or meaning.hz is None:
        high = float(np.percentile(np.abs(rows), 98)) or 1.0
        low, colours = -high, "RdBu_r"
    else:
        sounding = rows[np.ptp(rows, axis=1) > 0]
        low, high = np.percentile(sounding if len(sounding) else rows, [2, 99.9])
        high, colours = high if high > low else low + 1, "magma"
    bands = meaning.first - 0.5, meaning.first + meaning.size - 0.5
    # Each row is widened first, so that smoothing along the time axis does not blur the bands.
    tall = np.repeat(rows.T, -(-600 // meaning.size), axis=0)
    image = axes.imshow(
        tall, colours, aspect="auto", origin="lower", extent=(*span, *bands), vmin=low, vmax=high
    )
    image.set_interpolation("hanning" if len(rows) > 600 else "nearest")
    meaning.mark(axes.yaxis, 7, ": ")
    axes.set_ylabel(ORDERS[order] + meaning.axis)
    label = f"{ORDERS[order]}per frame{('', '', '²', '³')[order]}" if order else meaning.unit
    bar = axes.inset_axes((1.012, 0.03, 0.016, 0.94))
    axes.figure.colorbar(image, bar, label=label, extend="both")
