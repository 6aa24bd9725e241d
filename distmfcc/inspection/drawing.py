"""What the pictures share: a style, users' text, and the meaning of each column."""

import textwrap
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from distmfcc.basics.wording import printable
from distmfcc.store.table import Table

COLOUR = "#3b6ea5"
ORDERS = ("", "Δ ", "ΔΔ ", "ΔΔΔ ")
"""What goes before the name of a column, for each order of deltas."""

_FONT = "DejaVu Sans"  # matplotlib brings it
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def own_style() -> AbstractContextManager[None]:
    """A user's settings might send ids through TeX."""
    return style.context(["default", _STYLE])


def new_figure(width: float, height: float, title: str, *notes: str) -> Figure:
    """`height` leaves out the title, and the notes of up to two lines each below it."""
    letters = int(width * 13)
    lines = [line for note in notes for line in _lines(note, letters, 2)]
    head = 0.42 + 0.17 * len(lines)
    figure = Figure((width, height + head), 110, layout="constrained")
    engine: Any = figure.get_layout_engine()
    engine.set(rect=(0, 0, 1, height / (height + head)), w_pad=0.1, h_pad=0.05)
    inches = figure.dpi_scale_trans
    name = figure.text(0.15, height + head - 0.3, "", size=12, weight="bold", transform=inches)
    set_text(name, shortened(title, int(width * 8)))
    for number, line in enumerate(lines):
        top = height + head - 0.5 - 0.17 * number
        set_text(figure.text(0.15, top, "", color="0.25", transform=inches), line)
    return figure


def shortened(text: str, letters: int) -> str:
    """Paths differ at both ends, so the middle goes."""
    text = _legible(text if len(text) <= 2 * letters else text[:letters] + text[-letters:])
    return text if len(text) <= letters else f"{text[: letters // 2]}…{text[1 - letters // 2 :]}"


def set_text(label: Text, text: str) -> None:
    """For any text of a user's: `$` starts no formula, and no letter becomes an empty box."""
    text = _legible(text)
    fonts = filter(None, map(_font_with, dict.fromkeys(text)))
    label.set(text=text, parse_math=False, fontfamily=list(dict.fromkeys([_FONT, *fonts])))


def _lines(text: str, letters: int, most: int) -> list[str]:
    text = _legible(" ".join(text[: 2 * most * letters].split()))
    return textwrap.wrap(text, letters, max_lines=most, placeholder=" …")


def _legible(text: str) -> str:
    return "".join(each if _font_with(each) else ascii(each)[1:-1] for each in printable(text))


@cache
def _font_with(letter: str) -> str | None:
    for font in sorted(font_manager.fontManager.ttflist, key=lambda each: each.name != _FONT):
        is_plain = (font.weight, font.style, font.stretch) == (400, "normal", "normal")
        if is_plain and "Last Resort" not in font.name:  # that one has a box for every letter
            with suppress(OSError, RuntimeError):
                if font_manager.get_font(font.fname).get_char_index(ord(letter)):
                    return font.name
    return None


class Meaning(NamedTuple):
    """Of the static columns. Each order of deltas repeats them."""

    level: str | None
    """The name of column 0, if it follows the loudness, on a scale of its own."""
    axis: str
    first: int
    """The number of the first of the other columns."""
    size: int
    hz: list[float] | None
    unit: str

    @classmethod
    def of(cls, table: Table) -> "Meaning":
        options, recipe = table.features, table.recipe
        level = "log energy" if recipe.has_energy else None
        normalised = "" if options.cmvn == "none" else ", normalised"
        if options.kind == "mfcc":
            level = level or ("c0" if options.cepstra.first == 0 else None)
            first, count = max(1, options.cepstra.first), recipe.static_dims - bool(level)
            return cls(
                level, "Cepstral coefficient", first, count, None, f"coefficient{normalised}"
            )
        mel, bands = recipe.mel, np.arange(len(recipe.mel))
        known = [band for band in bands.tolist() if mel.run(band).any()]
        centres = [
            mel.first_bin[band] + np.average(np.arange(len(mel.run(band))), weights=mel.run(band))
            for band in known
        ]
        bins = np.interp(bands, known, centres) if known else np.zeros(len(bands))
        hz = (bins * recipe.sample_rate / recipe.fft_size).tolist()
        is_scaled = (options.log.scale, options.log.offset) != (1, 0)
        unit = f"{'scaled ' * is_scaled}{options.log.kind} of {options.spectrum.kind}{normalised}"
        if options.kind == "log-mel":
            return cls(level, "Mel band", 0, len(bands), hz, unit)
        return cls(level, "Spectrogram bin", int(recipe.has_energy), len(bands), hz, unit)

    def mark(self, axis: Axis, most_ticks: int, joint: str) -> None:
        """`joint` comes between a band and its frequency."""
        last = self.first + self.size - 1
        steps = MaxNLocator(most_ticks, integer=True, steps=[1, 2, 4, 5, 10])
        inner = [int(at) for at in steps.tick_values(self.first, last)]
        room = max(1, 0.6 * (inner[1] - inner[0]))
        inner = [at for at in inner if self.first + room <= at <= last - room]
        ticks = sorted({self.first, *inner, last})
        if self.hz is None:
            axis.set_ticks(ticks, [f"c{at}" for at in ticks])
        else:
            labels = [f"{at}{joint}{round(self.hz[at - self.first], -1):,.0f} Hz" for at in ticks]
            axis.set_ticks(ticks, labels)
