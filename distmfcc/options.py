"""The options that decide the numbers. They are saved in the store.

The defaults are those of the `mfcc-12` preset.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from distmfcc.validation import Options

SampleRate = Annotated[int, Field(ge=1_000, le=384_000)]


class FrameOptions(Options):
    """How a clip is cut into overlapping, windowed frames."""

    length_ms: float = Field(default=32.0, gt=0, le=10_000)
    """Length of a frame. It is rounded half up to samples."""

    hop_ms: float = Field(default=16.0, gt=0, le=10_000)
    """Distance between the starts of two frames. It is rounded half up to samples."""

    framing: Literal["cover", "snip"] = "cover"
    """`cover` pads the last frame with zeros; `snip` drops a tail that does not fill a frame."""

    preemphasis: float = Field(default=0.97, ge=0, le=1)
    """The share of its predecessor that is taken off each sample, before framing."""

    window: Literal["hamming", "hann", "povey", "rectangular"] = "hamming"
    """Hamming and Povey are symmetric; Hann is periodic."""


class SpectrumOptions(Options):
    """The Fourier transform of a frame."""

    fft_size: int | None = None
    """A power of two from 64 to 8,192. Left out, it is the smallest that holds a frame."""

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

    high_hz: float | None = Field(default=None, gt=0)
    """Where the last filter ends. Left out, it is half the sample rate."""

    scale: Literal["htk", "slaney"] = "htk"
    """The formula that spaces the filters."""

    triangles: Literal["bins", "hz", "mel"] = "bins"
    """The axis on which a filter's sides are straight. `bins` moves the corners to whole bins."""

    unit_area: bool = False
    """Whether each filter has an area of 1, rather than a height of 1."""


class LogOptions(Options):
    """The logarithm of the mel bands."""

    floor: float = Field(default=2.0**-52, ge=1e-30, le=1e30)
    """The energy that stands in for one too small to take the logarithm of."""

    floor_rule: Literal["zeros", "clamp"] = "zeros"
    """`zeros` replaces exact zeros only; `clamp` replaces everything below the floor."""

    kind: Literal["20log10", "10log10", "log10", "ln"] = "20log10"
    """The base and the factor."""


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


class FeatureOptions(Options):
    """Everything between mono samples and stored rows."""

    kind: Literal["mfcc", "log-mel"] = "mfcc"
    """`log-mel` stops before the DCT."""

    sample_scale: float = Field(default=32768.0, ge=1, le=32768)
    """What samples in [-1, 1] are multiplied by."""

    frame: FrameOptions = FrameOptions()
    spectrum: SpectrumOptions = SpectrumOptions()
    mel: MelOptions = MelOptions()
    log: LogOptions = LogOptions()
    cepstra: CepstrumOptions = CepstrumOptions()

    cmvn: Literal["mean", "none"] = "mean"
    """`mean` subtracts each column's mean over the clip."""

    @model_validator(mode="after")
    def _cepstra_fit_the_bands(self) -> Self:
        needed = self.cepstra.first + self.cepstra.count
        if self.kind == "mfcc" and needed > self.mel.bands:
            raise ValueError(
                f"coefficients up to C{needed - 1} need {needed} mel bands, but mel.bands is "
                f"{self.mel.bands}. Raise mel.bands or lower cepstra.count"
            )
        return self


class AudioOptions(Options):
    """How a file becomes mono samples."""

    sample_rate: SampleRate = 16_000
    """The corpus's rate in Hz. A clip at another rate is a recorded failure."""

    channel: Literal["mix"] | int = "mix"
    """`mix` averages the channels; a number, counted from 0, picks one."""

    speeds: tuple[float, ...] = (1.0,)
    """Playback speeds to store. Only `[1.0]` is supported."""

    @field_validator("channel", mode="before")
    @classmethod
    def _mix_or_index(cls, value: Any) -> Any:
        if value != "mix" and not str(value).isdecimal():
            raise ValueError(f"{value!r} is not a channel. Write mix, or a number counted from 0")
        return value

    @field_validator("speeds")
    @classmethod
    def _original_speed_only(cls, speeds: tuple[float, ...]) -> tuple[float, ...]:
        if speeds != (1.0,):
            raise ValueError("speed perturbation is not supported. Write [1.0], or leave it out")
        return speeds
