"""Reads the header of any clip, and checks that the job can use it."""

from distmfcc.audio import flac, wav
from distmfcc.audio.envelope import FLAC_MARKER, start_after_tags
from distmfcc.audio.file import AudioFile
from distmfcc.audio.parsing import TAG_BYTES, Header, number_at, portable, refuse, refuse_format
from distmfcc.options import AudioOptions

MIX = -1
"""In place of a channel's number: their mean. It must match kernels/files.cuh."""


def wanted_channel(options: AudioOptions) -> int:
    return MIX if options.channel == "mix" else options.channel


@portable
def read_header(file: AudioFile, sample_rate: int, channel: int) -> Header:
    start = start_after_tags(file)
    is_flac = number_at(file, start, TAG_BYTES) == FLAC_MARKER
    if not is_flac and not wav.starts_at(file, start):
        refuse_format(file, start)
    header = flac.read_header(file, start) if is_flac else wav.read_header(file, start)
    if header.sample_rate != sample_rate:
        refuse(
            "sampled at {0} Hz, but the job is at {1} Hz. "
            "Set audio.sample_rate to {0}, or resample the file",
            header.sample_rate,
            sample_rate,
        )
    if channel >= header.channels:
        refuse(
            "audio.channel is {}, but the file's last channel is {}. "
            "Channels count from 0; mix takes them all",
            channel,
            header.channels - 1,
        )
    return header
