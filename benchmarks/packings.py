"""The ways a corpus can come: loose files, shards, or long recordings with segments."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from benchmarks import archives
from benchmarks.corpus import clip_lengths

PACKINGS = ("files", "tar", "parquet", "parquet-snappy", "segments")

_LONGEST_PAUSE = 0.5


class Clip(NamedTuple):
    id: str
    file: str
    start: float
    seconds: float

    def cut_from(self, samples: NDArray[Any], rate: int) -> NDArray[Any]:
        return samples[round(self.start * rate) : round((self.start + self.seconds) * rate)]


@dataclass(frozen=True)
class Corpus:
    input: Path
    packing: str
    clips: dict[str, list[Clip]]
    """By their file or shard."""
    is_whole: bool = True

    @property
    def units(self) -> list[str]:
        return list(self.clips)

    @property
    def seconds(self) -> float:
        return sum(clip.seconds for own in self.clips.values() for clip in own)

    def share(self, fraction: float, workers: int) -> "Corpus":
        """The first units, as many for each worker, so that none of a peer's stands idle."""
        count = max(1, -(-round(fraction * len(self.clips)) // workers)) * workers
        clips = {unit: self.clips[unit] for unit in self.units[:count]}
        return replace(self, clips=clips, is_whole=count >= len(self.clips))

    def decoded(self, unit: str) -> Iterator[NDArray[np.int16]]:
        """The clips of a shard or a recording."""
        if self.packing == "segments":
            samples, rate = soundfile.read(unit, dtype="int16")
            yield from (clip.cut_from(samples, rate) for clip in self.clips[unit])
        else:
            read = archives.tar_contents if self.packing == "tar" else archives.parquet_contents
            yield from (
                soundfile.read(io.BytesIO(each), dtype="int16")[0] for each in read(Path(unit))
            )


def pack(folder: Path, durations: dict[str, float], packing: str) -> Corpus:
    """`durations` are of the files below `folder`, which stay for checking."""
    files, target = list(durations), folder.with_name(packing)
    if packing == "files":
        names = (file.removeprefix(f"{folder}/") for file in files)
        clips = map(Clip, names, files, [0.0] * len(files), durations.values())
        return Corpus(folder, packing, {clip.file: [clip] for clip in clips})
    if packing == "segments":
        return _with_segments(target, durations)
    if packing == "tar":
        shards = archives.write_tars(files, target)
    else:
        shards = archives.write_parquets(files, target, snappy=packing == "parquet-snappy")
    by_shard = {
        str(shard): [
            Clip(Path(file).stem, file, 0.0, durations[file])
            for file in archives.files_of_shard(files, number, len(shards))
        ]
        for number, shard in enumerate(shards)
    }
    return Corpus(target, packing, by_shard)


def _with_segments(folder: Path, durations: dict[str, float]) -> Corpus:
    """A Kaldi directory, whose segments have LibriSpeech's lengths, with pauses between them."""
    random, clips = np.random.default_rng(0), {}
    for file, total in durations.items():
        seconds = clip_lengths(random, int(total) // 8).round(2)
        ends = (seconds + random.uniform(0, _LONGEST_PAUSE, len(seconds)).round(2)).cumsum()
        pairs = np.c_[ends - seconds, seconds][ends <= total].round(2).tolist()
        clips[file] = [
            Clip(f"{Path(file).stem}-{i:04d}", file, *pair) for i, pair in enumerate(pairs)
        ]
    folder.mkdir()
    (folder / "wav.scp").write_text("".join(f"{Path(file).stem} {file}\n" for file in clips))
    listed = [(clip, clip.id.partition("-")[0]) for own in clips.values() for clip in own]
    lines = {
        "segments": (
            f"{c.id} {name} {c.start:.2f} {c.start + c.seconds:.2f}\n" for c, name in listed
        ),
        "utt2spk": (f"{clip.id} {name}\n" for clip, name in listed),
        "text": (f"{clip.id} {archives.TRANSCRIPT.format(clip.id)}\n" for clip, _ in listed),
    }
    for name, content in lines.items():
        (folder / name).write_text("".join(content))
    return Corpus(folder, "segments", clips)
