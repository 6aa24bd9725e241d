"""The kernels that decode files, and the launches that take a batch of them to mono samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips, rows_of
from distmfcc.audio.encoded import EncodedBatch, decoded_clips, per_clip
from distmfcc.audio.parsing import Codec
from distmfcc.audio.samples import LARGEST_SAMPLE
from distmfcc.audio.sections import in_sections
from distmfcc.engines.gpu.device import Device, DeviceBytes
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source

FRAME_BYTES = 16
"""The size of `Frame` in kernels/flac_find.cuh."""

_FIND_THREADS = 128
_DECODE_THREADS = 32  # a batch has few frames for a GPU, and small blocks spread them best
_PCM_THREADS = 256
_PCM_PIECE = 8192
_OUTCOME = np.dtype(np.int64)


def decode_source(**changes: Constant) -> str:
    constants: dict[str, Constant] = {
        "CHECK_CRC": True,
        "FIND_THREADS": _FIND_THREADS,
        "DECODE_THREADS": _DECODE_THREADS,
        "PCM_PIECE": _PCM_PIECE,
        "LARGEST_SAMPLE": LARGEST_SAMPLE,
    }
    return kernel_source("decode.cu", constants | changes)


class Decoded(NamedTuple):
    """The files of a batch that are sound, as mono samples on the device."""

    samples: DeviceBytes
    clips: Clips
    owners: NDArray[np.int64]
    """The file of each clip."""


def _plan(files: NDArray[np.void]) -> None:
    """Gives files of one kind, FLAC or PCM, their places in the work."""
    piece = files["smallest_block"] if files["codec"][0] == Codec.FLAC.value else _PCM_PIECE
    pieces = files["pieces"] = -(-files["samples"] // piece)
    files["first_piece"] = pieces.cumsum() - pieces


class DecodeKernels:
    """Compiled once; any number of lanes can share it. Its files must suit the GPU."""

    def __init__(self, device: Device) -> None:
        self._find_frames, self._decode_frames, self._convert_pcm = device.compile(
            decode_source(), ["find_frames", "decode_frames", "convert_pcm"]
        )

    def count_samples(self, lane: Lane, batch: EncodedBatch) -> NDArray[np.int64]:
        """Of FLAC files that declare none: 0 where their frames do not follow each other."""
        data = lane.upload("files", batch.data)
        [files] = lane.send("flac", batch.files)
        outcomes = lane.on_device.take("outcomes", len(batch) * _OUTCOME.itemsize)
        no_frames = lane.on_device.take("frames", FRAME_BYTES)
        arguments = [no_frames, outcomes, data, files]
        lane.stream.launch(self._find_frames, len(batch), _FIND_THREADS, arguments)
        return lane.fetch(outcomes, _OUTCOME).clip(0)

    def decode(self, lane: Lane, batch: EncodedBatch) -> Decoded:
        data = lane.upload("files", batch.data)
        rows, owners = per_clip(batch.files)
        clips = decoded_clips(rows)
        rows["encoding"], rows["target"] = clips["encoding"], clips["offset"]
        out = lane.on_device.take("samples", int(clips["offset"][-1] + clips["size"][-1]))
        sections, row_numbers = in_sections(batch.data, rows)
        is_sound, is_flac = np.ones(len(batch), bool), sections["codec"] == Codec.FLAC.value
        for chosen, launch in ((is_flac, self._launch_flac), (~is_flac, self._launch_pcm)):
            if chosen.any():
                files = rows_of(sections, chosen)
                _plan(files)
                outcomes = lane.fetch(launch(lane, out, data, files), _OUTCOME)
                is_sound[owners[row_numbers[chosen][outcomes != files["samples"]]]] = False
        return Decoded(out, rows_of(clips, is_sound[owners]), owners[is_sound[owners]])

    def _launch_flac(
        self, lane: Lane, out: DeviceBytes, data: DeviceBytes, files: NDArray[np.void]
    ) -> DeviceBytes:
        spare = files["pieces"][-1:]  # the last file's places fill up the last block
        spare += -files["pieces"].sum() % _DECODE_THREADS
        places = int(files["pieces"].sum())
        frames = lane.on_device.take("frames", places * FRAME_BYTES)
        outcomes = lane.on_device.take("outcomes", len(files) * _OUTCOME.itemsize)
        [table] = lane.send("flac", files)
        launch = lane.stream.launch
        launch(self._find_frames, len(files), _FIND_THREADS, [frames, outcomes, data, table])
        arguments = [out, outcomes, data, table, frames]
        launch(self._decode_frames, places // _DECODE_THREADS, _DECODE_THREADS, arguments)
        return outcomes

    def _launch_pcm(
        self, lane: Lane, out: DeviceBytes, data: DeviceBytes, files: NDArray[np.void]
    ) -> DeviceBytes:
        owners = np.repeat(np.arange(len(files), dtype=np.int32), files["pieces"])
        table, outcomes, owned = lane.send("pcm", files, files["samples"].copy(), owners)
        arguments = [out, outcomes, data, table, owned]
        lane.stream.launch(self._convert_pcm, len(owners), _PCM_THREADS, arguments)
        return outcomes
