"""The options that decide the numbers. They are saved in the store.

The defaults are those of the `mfcc-12` preset.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from distmfcc.validation import Options

LOWEST_RATE, HIGHEST_RATE = 1_000, 384_000
SampleRate = Annotated[int, Field(ge=LOWEST_RATE, le=HIGHEST_RATE)]
Speed = Annotated[float, Field(ge=0.5, le=2)]

FramingRule = Literal["cover", "snip", "kaldi-mid", "lhotse-mid", "center", "whisper"]
Padding = Literal["zero", "reflect", "symmetric"]
Window = Literal[
    "hamming", "hamming-periodic", "hann", "hann-symmetric", "povey", "blackman", "rectangular"
]

_MAX_SPEEDS = 16


class FrameOptions(Options):
    """How a clip is cut into overlapping, windowed frames."""

    length_ms: float | None = Field(default=32.0, gt=0, le=10_000)
    length_samples: int | None = None
    """Length of a frame, in one of the two units."""

    hop_ms: float | None = Field(default=16.0, gt=0, le=10_000)
    hop_samples: int | None = None
    """Distance between the starts of two frames, in one of the two units."""

    rounding: Literal["half-up", "down"] = "half-up"
    """Of milliseconds to samples."""

    framing: FramingRule = "cover"
    """Where the first frame starts, and how many there are."""

    padding: Padding = "zero"
    """What lies past a clip's ends. `symmetric` mirrors the end sample too; `reflect` does not."""

    remove_dc: bool = False
    """Whether each frame's mean is taken off it."""

    preemphasis: float = Field(default=0.97, ge=0, le=1)
    """The share of its predecessor that is taken off each sample."""

    preemphasis_scope: Literal["signal", "frame"] = "signal"
    """`signal` comes before framing. In a `frame`, the first sample is its own predecessor."""

    window: Window = "hamming"
    """`hann` is periodic; `hamming`, `povey` and `blackman` are symmetric."""

    @model_validator(mode="after")
    def _one_unit_each(self) -> Self:
        for size in ("length", "hop"):
            if (getattr(self, f"{size}_ms") is None) == (getattr(self, f"{size}_samples") is None):
                raise ValueError(f"give one of {size}_ms and {size}_samples")
        return self


class SpectrumOptions(Options):
    """The Fourier transform of a frame."""

    fft_size: int | None = None
    """Even, from 64 to 8,192, with no prime factor above 5. Left out: the next power of two."""

    truncate_frames: bool = False
    """Whether a frame may be longer than the transform, and lose its end."""

    kind: Literal["power", "magnitude"] = "power"
    """What the mel filters add up."""

    divide_by_fft_size: bool = True
    """Whether each bin is divided by the size of the transform."""


class MelOptions(Options):
    """The triangular filters that pool a spectrum into mel bands."""

    bands: int = Field(default=40, ge=1, le=256)
    """Number of filters."""

    low_hz: float = Field(default=0.0, ge=0)
    """Where the first filter starts."""

    high_hz: float | None = None
    """Where the last filter ends. 0 or less counts from half the sample rate, the default."""

    scale: Literal["htk", "slaney"] = "htk"
    """The formula that spaces the filters."""

    triangles: Literal["bins", "hz", "mel"] = "bins"
    """The axis on which a filter's sides are straight. `bins` moves the corners to whole bins."""

    unit_area: bool = False
    """Whether each filter has an area of 1, rather than a height of 1."""

    vtln_warp: float = Field(default=1.0, ge=0.5, le=2)
    """Kaldi's vocal tract length warp: the filters' frequencies are divided by it."""

    vtln_low_hz: float = Field(default=100.0, gt=0)
    """Below this, the warp bends back to leave `low_hz` in place."""

    vtln_high_hz: float = -500.0
    """The same above, for `high_hz`. 0 or less counts from half the sample rate."""


class LogOptions(Options):
    """The logarithm of the mel bands."""

    floor: float = Field(default=2.0**-52, ge=1e-30, le=1e30)
    """The energy that stands in for one too small to take the logarithm of."""

    floor_rule: Literal["zeros", "clamp"] = "zeros"
    """`zeros` replaces exact zeros only; `clamp` replaces everything below the floor."""

    kind: Literal["20log10", "10log10", "log10", "ln"] = "20log10"
    """The base and the factor."""

    top_db: float | None = Field(default=None, gt=0, le=1_000)
    """Bands further than this below the clip's loudest are raised to that level."""

    scale: float = Field(default=1.0, ge=1e-6, le=1e6)
    """Multiplies the logarithm."""

    offset: float = Field(default=0.0, ge=-1e6, le=1e6)
    """Is added after that."""


class CepstrumOptions(Options):
    """The DCT-II that turns log-mel bands into MFCCs."""

    first: NonNegativeInt = 1
    """The first coefficient kept. 0 keeps C0."""

    count: int = Field(default=12, ge=1)
    """Number of coefficients kept."""

    norm: Literal["ortho", "plain"] = "ortho"
    """`ortho` is orthonormal; `plain` is the bare sum of cosines."""

    lifter: float = Field(default=0.0, ge=0, le=1_000)
    """L in the weight 1 + L/2 sin(pi c / L) of coefficient c. 0 turns it off."""


class WindowOptions(Options):
    """The frames that sliding CMVN looks at, as in Kaldi's apply-cmvn-sliding."""

    frames: int = Field(default=600, ge=1, le=10_000)
    """Its length."""

    center: bool = False
    """Whether it lies around a frame, rather than before it."""

    min_frames: int = Field(default=100, ge=1, le=10_000)
    """Unless it is centred, it looks ahead at a clip's start until it has this many."""


class DeltaOptions(Options):
    """Time derivatives, as further columns."""

    order: int = Field(default=0, ge=0, le=3)
    """The highest derivative. 2 gives deltas and delta-deltas."""

    rule: Literal["repeat", "kaldi", "savgol"] = "repeat"
    """As in python_speech_features and torchaudio, in Kaldi, or in librosa."""

    reach_frames: int | None = Field(default=None, ge=1, le=16)
    """On each side of a frame. Left out, it is 4 for `savgol` and 2 for the others."""

    @property
    def reach(self) -> int:
        return self.reach_frames or (4 if self.rule == "savgol" else 2)

    @model_validator(mode="after")
    def _enough_frames_for_a_fit(self) -> Self:
        if self.rule == "savgol" and self.order > 2 * self.reach:
            raise ValueError(f"a fit of order {self.order} needs a reach_frames of 2 or more")
        return self


class FeatureOptions(Options):
    """Everything between mono samples and stored rows."""

    kind: Literal["mfcc", "log-mel", "log-spectrogram"] = "mfcc"
    """`log-mel` stops before the DCT, and `log-spectrogram` skips the mel filters too."""

    required_rate_hz: SampleRate | None = None
    """The only sample rate at which these options make sense."""

    sample_scale: float = Field(default=32768.0, ge=1, le=32768)
    """What samples in [-1, 1] are multiplied by."""

    dither_lsb: float = Field(default=0.0, ge=0, le=32768)
    """The standard deviation of Gaussian noise added to the samples, in steps of 16-bit audio."""

    frame: FrameOptions = FrameOptions()
    spectrum: SpectrumOptions = SpectrumOptions()
    mel: MelOptions = MelOptions()
    log: LogOptions = LogOptions()
    cepstra: CepstrumOptions = CepstrumOptions()

    energy: Literal["none", "raw", "spectrum"] = "none"
    """Puts the ln of a frame's energy in column 0: before its window, or summed over its bins."""

    cmvn: Literal["none", "mean", "mean-variance"] = "mean"
    """What is normalised in each column, before any deltas."""

    cmvn_scope: Literal["utterance", "sliding", "speaker", "global"] = "utterance"
    """Over which frames. The store's reader applies `speaker` and `global`."""

    cmvn_window: WindowOptions = WindowOptions()
    deltas: DeltaOptions = DeltaOptions()

    @property
    def is_normalised_on_reading(self) -> bool:
        return self.cmvn_scope in ("speaker", "global")

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        needed = self.cepstra.first + self.cepstra.count
        if self.kind == "mfcc" and needed > self.mel.bands:
            raise ValueError(
                f"coefficients up to C{needed - 1} need {needed} mel bands, but mel.bands is "
                f"{self.mel.bands}. Raise mel.bands or lower cepstra.count"
            )
        if self.kind == "mfcc" and self.energy != "none" and self.cepstra.first:
            raise ValueError(
                f"the energy replaces C0, but cepstra.first is {self.cepstra.first}. "
                "Set that to 0, or energy to none"
            )
        if self.cmvn == "none" and self.cmvn_scope != "utterance":
            raise ValueError(
                f"cmvn_scope is {self.cmvn_scope}, but cmvn is none. "
                "Set cmvn to mean or mean-variance"
            )
        return self


class AudioOptions(Options):
    """How a file becomes clips of mono samples."""

    sample_rate: SampleRate = 16_000
    """In Hz. Files at other rates are resampled to it."""

    channel: Literal["mix", "each"] | int = "mix"
    """`mix` averages the channels, `each` makes a clip of each, and a number from 0 picks one."""

    speeds: tuple[Speed, ...] = (1.0,)
    """Playback speeds. Each gives a clip, whose pitch changes with it."""

    @field_validator("channel", mode="before")
    @classmethod
    def _word_or_index(cls, value: Any) -> Any:
        if value not in ("mix", "each") and not str(value).isdecimal():
            raise ValueError(
                f"{value!r} is not a channel. Write mix, each, or a number counted from 0"
            )
        return value

    @field_validator("speeds", mode="before")
    @classmethod
    def _one_or_a_list(cls, value: Any) -> Any:
        if isinstance(value, str):  # 1,2 may be one number with a decimal comma, so it is refused
            return re.split(r"[,;\s]+" if "." in value else r"[,;]?\s+", value.strip())
        return [value] if isinstance(value, int | float) else value

    @field_validator("speeds")
    @classmethod
    def _a_few_different_speeds(cls, speeds: tuple[float, ...]) -> tuple[float, ...]:
        if not 0 < len(set(speeds)) == len(speeds) <= _MAX_SPEEDS:
            raise ValueError(f"give 1 to {_MAX_SPEEDS} different speeds, such as [0.9, 1.0, 1.1]")
        return speeds
