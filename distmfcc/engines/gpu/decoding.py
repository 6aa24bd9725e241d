"""The kernels that decode files, and the launches that take a batch of them to mono samples."""

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.encoded import EncodedBatch, decoded_clips, rows_of
from distmfcc.audio.parsing import Codec
from distmfcc.audio.samples import LARGEST_SAMPLE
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


def _plan(files: NDArray[np.void], clips: NDArray[np.void]) -> None:
    """Gives files of one kind, FLAC or PCM, their places in the output and in the work."""
    files["encoding"], files["target"] = clips["encoding"], clips["offset"]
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
        return np.maximum(lane.fetch(outcomes).view(_OUTCOME), 0)

    def decode(
        self, lane: Lane, batch: EncodedBatch
    ) -> tuple[DeviceBytes, NDArray[np.void], NDArray[np.bool_]]:
        """The samples, how each file's lie in them, and which of the files are sound."""
        data, clips = lane.upload("files", batch.data), decoded_clips(batch.files)
        out = lane.on_device.take("samples", int(clips["offset"][-1] + clips["size"][-1]))
        is_sound, is_flac = np.empty(len(batch), bool), batch.files["codec"] == Codec.FLAC.value
        for chosen, launch in ((is_flac, self._launch_flac), (~is_flac, self._launch_pcm)):
            if chosen.any():
                files = rows_of(batch.files, chosen)
                _plan(files, rows_of(clips, chosen))
                outcomes = lane.fetch(launch(lane, out, data, files)).view(_OUTCOME)
                is_sound[chosen] = outcomes == files["samples"]
        return out, clips, is_sound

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
