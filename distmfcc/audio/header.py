"""Reads the header of any clip, and checks that the job can use it."""

from distmfcc.audio import flac, wav
from distmfcc.audio.envelope import FLAC_MARKER, start_after_tags
from distmfcc.audio.file import AudioFile
from distmfcc.audio.parsing import TAG_BYTES, Header, number_at, portable, refuse, refuse_format
from distmfcc.options import HIGHEST_RATE, LOWEST_RATE, AudioOptions

MIX, EACH = -1, -2
"""In place of a channel's number: their mean, or all. MIX must match kernels/files.cuh."""


def wanted_channel(options: AudioOptions) -> int:
    channel = options.channel
    return channel if isinstance(channel, int) else {"mix": MIX, "each": EACH}[channel]


@portable
def read_header(file: AudioFile, channel: int) -> Header:
    start = start_after_tags(file)
    is_flac = number_at(file, start, TAG_BYTES) == FLAC_MARKER
    if not is_flac and not wav.starts_at(file, start):
        refuse_format(file, start)
    header = flac.read_header(file, start) if is_flac else wav.read_header(file, start)
    if not LOWEST_RATE <= header.sample_rate <= HIGHEST_RATE:
        refuse(
            "sampled at {:,} Hz, which is not from {:,} to {:,}. Check its header, or convert it",
            header.sample_rate,
            LOWEST_RATE,
            HIGHEST_RATE,
        )
    if channel >= header.channels:
        refuse(
            "audio.channel is {}, but the file's last channel is {}. "
            "Channels count from 0; mix takes them all",
            channel,
            header.channels - 1,
        )
    return header
