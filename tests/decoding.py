"""Files to samples, through the GPU's kernels or the CPU's decoders."""

import hashlib
from contextlib import closing

import numpy as np

from distmfcc.audio.batch import Encoding
from distmfcc.audio.channels import check_channel, clips_and_encoding, take_channel, wanted_channel
from distmfcc.audio.encoded import slot_sizes, suit_the_gpu
from distmfcc.audio.file import LocalFile
from distmfcc.audio.recording import Recording
from distmfcc.engines.gpu.decoding import DecodeKernels
from distmfcc.engines.gpu.lane import Lane
from distmfcc.options import AudioOptions
from distmfcc.routes import feed
from tests.support import as_float, local_files


def unit_floats(samples):
    return as_float(samples) if samples.dtype == np.int16 else samples


def decode(path, listed_size=None, **options):
    """On the CPU."""
    listed_size = path.lstat().st_size if listed_size is None else listed_size
    channel = wanted_channel(AudioOptions(**options))
    with closing(Recording(LocalFile(bytes(path), listed_size))) as recording:
        recording.read_header()
        recording.open_whole()
        check_channel(channel, recording.channels)
        samples = recording.excerpt(0, 1 << 40, lambda: None)
    count, encoding = clips_and_encoding(channel, recording.channels, recording.dtype)
    out = np.empty((count, len(samples)), encoding.dtype)
    take_channel(out, samples, channel, 0)
    return unit_floats(out[0])


def assert_md5_sums_hold(recordings, decode_or_none):
    refused = []
    for path in sorted(recordings.rglob("*.flac")):
        head = path.read_bytes()[:42]
        fields = int.from_bytes(head[18:26], "big")
        channels, depth = (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1
        columns = [decode_or_none(path, channel=i) for i in range(channels)]
        if columns[0] is None:
            refused.append(" ".join(path.name.split()[:2]))
            continue
        integers = (np.stack(columns, axis=1) * 2.0 ** (depth - 1)).astype("<i4")
        pcm = integers.view(np.uint8).reshape(-1, 4)[:, : (depth + 7) // 8]
        assert hashlib.md5(pcm.tobytes()).digest() == head[26:42], path.name
    assert refused == ["uncommon 04"]  # its depth changes midway


def read_batch(paths, sizes=None, filler=b"\xff", **options):
    """The buffer is full of `filler` at first, as a reused one holds an earlier batch."""
    sizes = np.array([path.lstat().st_size for path in paths] if sizes is None else sizes)
    files = local_files(paths, sizes)
    room = slot_sizes(sizes).sum()
    buffer = np.frombuffer(bytearray(filler * (room // len(filler) + 1)), np.uint8)[:room]
    batch = feed.read_files(buffer, files, 3)
    batch.files["channel"] = channel = wanted_channel(AudioOptions(**options))
    batch.files["codec"][channel >= batch.files["channels"]] = 0
    return batch


class Decoder:
    def __init__(self, device, most_samples=1 << 24):
        self._kernels, self._lane = DecodeKernels(device), Lane.on(device, 0)
        self._most_samples = most_samples

    def __call__(self, paths, **options):
        return self.decode_batch(read_batch(paths, **options))

    def decode_batch(self, batch):
        """The samples of each file, or None where it is declined."""
        with self._lane.stream.active():
            return self._decode_on_lane(batch)

    def _decode_on_lane(self, batch):
        results, samples = [None] * len(batch), batch.files["samples"]
        suitable = suit_the_gpu(batch.files)
        if len(uncounted := np.flatnonzero(suitable & (samples == 0))):
            samples[uncounted] = self._kernels.count_samples(self._lane, batch.select(uncounted))
        chosen = np.flatnonzero(suitable & (samples > 0) & (samples <= self._most_samples))
        if len(chosen):
            out, clips, owners = self._kernels.decode(self._lane, batch.select(chosen))
            data = self._lane.fetch(out)
            for at, (offset, size, _, encoding, *_) in zip(
                chosen[owners], clips.tolist(), strict=True
            ):
                values = data[offset : offset + size].view(Encoding(encoding).dtype)
                results[at] = unit_floats(values)
        self._lane.trim()
        return results
