"""The GPU's decoders, run on the host and on a real card: exact samples, or they decline."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from tests import fuzz
from tests.decoding import Decoder, assert_md5_sums_hold, decode, read_batch
from tests.flac_writer import crc, random_stream, sealed
from tests.support import RATE, as_float, assert_same_bits, encode, put, speech
from tests.test_audio import FLAC, ID3V1, MONO, REFUSED, WAV, WHOLE, flac_declaring, frame_start


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def decoder(request):
    if request.param == "host":
        return Decoder(request.getfixturevalue("host_device"))
    from distmfcc.engines.gpu.card import Card

    return Decoder(Card())


@pytest.fixture
def flac_tool():
    if not shutil.which("flac") and not os.environ.get("CI"):
        pytest.skip("needs libFLAC's `flac` program")
    return lambda *words, input=None: (
        subprocess.run(
            ["flac", "-s", "-c", *map(str, words)], input=input, capture_output=True, check=True
        ).stdout
    )


@pytest.fixture
def write(tmp_path):
    return lambda contents: [put(tmp_path / str(i), bytes(each)) for i, each in enumerate(contents)]


def mixed(floats):
    return sum(floats.T) / floats.shape[1]


def test_awkward_files_give_every_sample(decoder, write):
    results = dict(zip(WHOLE, decoder(write(WHOLE.values())), strict=True))
    assert results.pop("FLAC with zero padding") is None
    for name, samples in results.items():
        np.testing.assert_array_equal(samples, as_float(MONO), name)


def test_bad_files_are_declined_and_their_neighbours_unharmed(decoder, write):
    contents = [each for content, _ in REFUSED.values() for each in (content, FLAC)]
    results = decoder(write(contents))
    assert [name for name, got in zip(REFUSED, results[::2], strict=True) if got is not None] == []
    for samples in results[1::2]:
        assert_same_bits(samples, as_float(MONO))


def test_files_that_changed_or_cannot_be_read_are_left_to_the_cpu(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    paths = [*write([WAV] * 3), tmp_path / "pipe", tmp_path / "gone", tmp_path]
    sizes = [len(WAV), len(WAV) - 2, len(WAV) + 2, 100, 100, 100]
    open_before = os.listdir("/proc/self/fd")
    assert read_batch(paths, sizes).files["codec"].astype(bool).tolist() == [True] + [False] * 5
    assert len(os.listdir("/proc/self/fd")) <= len(open_before)


def test_an_earlier_batch_in_the_buffer_does_not_complete_a_file(decoder, write):
    for cut in (frame_start(3), len(FLAC) - 1, len(FLAC) - 10):
        assert decoder(write([FLAC[:cut]]), filler=FLAC) == [None]


def test_tags_behind_a_flac_stream(decoder, write):
    id3v2 = b"ID3\4\0\x10\0\0\0\5" + bytes(5) + b"3DI\4\0\x10\0\0\0\5"
    for samples in decoder(write([FLAC + id3v2, FLAC + id3v2 + ID3V1])):
        assert_same_bits(samples, as_float(MONO))


def test_samples_that_spell_a_frame_header(decoder, write):
    noise = np.random.default_rng(0).integers(-32768, 32768, 20_001).astype(np.int16)
    places = {1000: 1, 1100: 3, 1200: 1, 5000: 1, 9000: 1, 9100: 3, 17_000: 3}
    for place, number in places.items():  # noise is stored verbatim
        noise[place : place + 4] = np.frombuffer(FLAC[frame_start(number) :][:8], ">i2")
    content = encode(noise, "FLAC")
    assert content.count(FLAC[frame_start(1) :][:6]) == 5
    [path] = write([content])
    assert_same_bits(decoder([path])[0], as_float(noise))
    assert_same_bits(decode(path), as_float(noise))


@pytest.mark.parametrize("declared", [300, 0])
@pytest.mark.parametrize(
    ("place", "number", "size"), [(20, 1, 50), (120, 2, 50), (120, 2, 200), (220, 3, 100)]
)
def test_samples_that_spell_the_next_header_with_any_size(
    decoder, write, place, number, size, declared
):
    def header(number, size):
        fields = b"\xff\xf8\x60\x08" + bytes([number, size - 1])
        return fields + bytes([crc(fields, 0x107)])

    noise = np.random.default_rng(0).integers(-32768, 32768, 300).astype(">i2")
    noise[place : place + 4] = np.frombuffer(header(number, size) + b"\1", ">i2")
    frames = [
        header(i, 100) + b"\2" + block.tobytes() for i, block in enumerate(noise.reshape(3, -1))
    ]
    head = b"fLaC\x80\0\0\x22\0\x64\0\x64" + FLAC[12:42]
    [path] = write([flac_declaring(declared, head) + b"".join(map(sealed, frames))])
    assert_same_bits(decode(path), as_float(noise))
    [samples] = decoder([path])
    if declared or number < 3:  # or the GPU counts a frame too many, and declines
        assert_same_bits(samples, as_float(noise))


def test_every_flipped_bit_of_a_frame_is_noticed(decoder, write):
    stream = random_stream(np.random.default_rng(1), largest_block=16, depth=8, channels=1)
    whole = np.frombuffer(bytes(stream), np.uint8)
    flips = np.packbits(np.eye(8 * len(whole), dtype=bool)[8 * len(stream.head) :], axis=1)
    sound, *damaged = decoder(write([whole, *(whole ^ flips)]))
    assert sound is not None
    assert all(samples is None for samples in damaged)


def test_streams_with_every_feature_of_the_format(decoder, write):
    random = np.random.default_rng(0)
    streams = [random_stream(random) for _ in range(150)]
    assert {stream.depth for stream in streams} == set(range(4, 25))
    assert {stream.samples.shape[1] for stream in streams} == set(range(1, 9))
    paths = write(streams)
    for stream, path, samples in zip(streams, paths, decoder(paths), strict=True):
        np.testing.assert_array_equal(samples, mixed(stream.floats))
        np.testing.assert_array_equal(samples, decode(path))
    for stream, samples in zip(streams, decoder(paths, channel=1), strict=True):
        if stream.samples.shape[1] == 1:
            assert samples is None
        else:
            np.testing.assert_array_equal(samples, stream.floats[:, 1])


def test_libflac_agrees_with_the_random_encoder(flac_tool, write):
    """Its test compares the samples that it decodes with the MD5 sum of those that went in."""
    random = np.random.default_rng(0)
    assert flac_tool("--test", *write(random_stream(random) for _ in range(150))) == b""


def test_32_bit_flac_is_left_to_the_cpu(decoder, write):
    stream = random_stream(np.random.default_rng(3), depth=32, channels=2)
    [path] = write([stream])
    assert decoder([path]) == [None]
    np.testing.assert_array_equal(decode(path), mixed(stream.floats))


def test_libflac_with_random_settings(decoder, write, flac_tool):
    random, contents, expected = np.random.default_rng(0), [], []
    for _ in range(60):
        depth, channels = random.choice([8, 16, 16, 24]), random.choice([1, 1, 2, 2, 3, 8])
        length = random.integers(1, 12_000 // channels)
        voices = [speech(length, 4000 + random.integers(3) * 9) for _ in range(channels)]
        top_bits = np.stack(voices, 1).astype("<i4") << 16
        top_bits += random.integers(random.choice([1, 1 << 16]), size=top_bits.shape)
        values = top_bits >> 32 - int(depth)
        raw = values.view(np.uint8).reshape(-1, 4)[:, : depth // 8].tobytes()
        block = random.choice([32, 192, 1000, 4096, 4608, 65_535])
        settings = [
            *(f"-{random.integers(9)}", "--lax", f"--blocksize={block}"),
            f"--max-lpc-order={random.choice([0, 1, 8, 12, 13, 32])}",
            f"--qlp-coeff-precision={random.choice([0, 5, 15])}",
            f"--rice-partition-order={random.integers(16)}",
            random.choice(["--mid-side", "--adaptive-mid-side", "--no-mid-side"]),
        ]
        layout = f"--channels={channels}", f"--bps={depth}", f"--sample-rate={RATE}"
        raw_format = "--force-raw-format", "--endian=little", "--sign=signed"
        contents.append(flac_tool(*settings, *layout, *raw_format, "-", input=raw))
        expected.append(mixed((values / 2 ** (depth - 1)).astype(np.float32)))
    for samples, wanted in zip(decoder(write(contents)), expected, strict=True):
        np.testing.assert_array_equal(samples, wanted)


@pytest.mark.parametrize("channel", ["mix", 2])
def test_wav_of_every_width_is_what_libsndfile_reads(decoder, write, channel):
    noise = np.random.default_rng(0).uniform(-1, 1, (9000, 3))
    subtypes = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]
    kinds = [("WAV", "LITTLE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
    paths = write(
        encode(noise, container, subtype, endian=endian)
        for subtype in subtypes
        for container, endian in kinds
    )
    for path, samples in zip(paths, decoder(paths, channel=channel), strict=True):
        floats, _ = soundfile.read(path, dtype="float32")
        np.testing.assert_array_equal(samples, mixed(floats) if channel == "mix" else floats[:, 2])
        np.testing.assert_array_equal(samples, decode(path, channel=channel))


def test_public_recordings_have_their_md5_sums(decoder, recordings):
    assert_md5_sums_hold(recordings, lambda path, **options: decoder([path], **options)[0])


def test_the_fuzzer_finds_nothing(host_device, tmp_path):
    counts = fuzz.fuzz(5_000, seed=0, folder=tmp_path)
    assert 500 < counts["accepted"] < counts["accepted without CRCs"] < 4_000


@pytest.mark.gpu
def test_a_card_agrees_with_the_cpu_on_damaged_files(tmp_path):
    from distmfcc.engines.gpu.card import Card

    paths, _ = fuzz.write_round(np.random.default_rng(1), tmp_path, 5_000)
    results = Decoder(Card())(paths)
    assert 500 < sum(samples is not None for samples in results) < 4_000
    fuzz.check_the_cpu_agrees(paths, results)
