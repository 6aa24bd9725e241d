"""A FLAC encoder that makes every choice at random, to reach what real encoders seldom write."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

FIXED = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]]
DEPTH_CODES = {8: 1, 12: 2, 16: 4, 20: 5, 24: 6, 32: 7}
SIZE_CODES = {192: 1, 576: 2, 1152: 3, 256: 8, 512: 9, 1024: 10, 4096: 12}


@dataclass
class Stream:
    samples: np.ndarray
    """(samples, channels) integers."""
    depth: int
    head: bytes
    frames: list[bytes]
    """Each without its CRC-16."""

    def __bytes__(self):
        return self.head + b"".join(map(sealed, self.frames))

    @property
    def floats(self):
        return (self.samples / 2 ** (self.depth - 1)).astype(np.float32)


@functools.cache
def _crc_table(polynomial):
    width, table = polynomial.bit_length() - 1, []
    for byte in range(256):
        value = byte << width - 8
        for _ in range(8):
            value = value << 1 ^ (polynomial if value >> width - 1 else 0)
        table.append(value)
    return table


def crc(data, polynomial):
    table, width, value = _crc_table(polynomial), polynomial.bit_length() - 1, 0
    for byte in data:
        value = value << 8 & (1 << width) - 1 ^ table[value >> width - 8 ^ byte]
    return value


def sealed(frame):
    return frame + crc(frame, 0x18005).to_bytes(2, "big")


def bits(value, count):
    return format(int(value) & (1 << count) - 1, f"0{count}b") if count else ""


def packed(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8, "big")


def random_stream(random, rate=16_000, largest_block=600, depth=None, channels=None):
    depth = depth or int(random.choice([16, 24, random.integers(4, 25)]))
    channels = channels or int(random.choice([1, 2, 2, random.integers(1, 9)]))
    choices = [size for size in (16, 32, 48, 64, 100, *SIZE_CODES) if size <= largest_block]
    is_variable = bool(random.integers(2))
    sizes = random.choice(choices, random.integers(1, 5)).tolist()
    sizes = sizes if is_variable else sizes[:1] * len(sizes)
    smallest, largest = min(sizes), max(sizes)
    sizes[-1] = int(random.choice([sizes[-1], random.integers(1, sizes[-1] + 1)]))

    blocks = [np.stack([_signal(random, n, depth) for _ in range(channels)], 1) for n in sizes]
    numbers = np.cumsum([0, *sizes]).tolist() if is_variable else range(len(sizes))
    frames = [
        _frame(random, block, depth, rate, number, is_variable)
        for block, number in zip(blocks, numbers, strict=False)
    ]
    samples = np.concatenate(blocks)
    pcm = samples.astype("<i4").view(np.uint8).reshape(-1, 4)[:, : (depth + 7) // 8]
    total = len(samples) if random.integers(4) else 0
    fields = bits(smallest, 16) + bits(largest, 16) + bits(0, 48) + bits(rate, 20)
    fields += bits(channels - 1, 3) + bits(depth - 1, 5) + bits(total, 36)
    info = packed(fields) + hashlib.md5(pcm.tobytes()).digest()
    comment = b"\x04\0\0\0test\x01\0\0\0\x03\0\0\0a=b"
    more = b"\x84\0\0" + bytes([len(comment)]) + comment if random.integers(2) else b""
    head = b"fLaC" + (b"\0" if more else b"\x80") + b"\0\0\x22" + info + more
    return Stream(samples, depth, head, frames)


def _signal(random, size, depth):
    top, kind = 2 ** (depth - 1), random.integers(5)
    if kind == 0:
        return np.full(size, random.integers(-top, top))
    if kind == 1:
        return random.choice([-top, top - 1], size)
    walk = random.normal(0, top * 10 ** random.uniform(-4, 0), size).cumsum()
    wasted = random.integers(depth) if kind == 2 else 0
    return walk.clip(-top, top - 1).astype(np.int64) >> wasted << wasted


def _frame(random, block, depth, rate, number, is_variable):
    size, channels = block.shape
    columns, depths, layout = list(block.T), [depth] * channels, channels - 1
    if channels == 2 and depth < 32 and (mode := int(random.integers(4))):
        left, right = columns
        side, layout = left - right, 7 + mode
        columns = [(left, side), (side, right), ((left + right) >> 1, side)][mode - 1]
        depths[mode != 2] += 1
    size_code = random.choice([SIZE_CODES.get(size, 7), 6 if size <= 256 else 7])
    rate_code, rate_bits = [(0, ""), (12, bits(rate // 1000, 8)), (13, bits(rate, 16)),
                            (14, bits(rate // 10, 16))][random.integers(4)]  # fmt: skip
    depth_code = DEPTH_CODES.get(depth, 0) * random.integers(2)
    header = packed(
        bits(0xFFF8 + is_variable, 16)
        + "".join(bits(code, 4) for code in (size_code, rate_code, layout, depth_code << 1))
        + "".join(bits(byte, 8) for byte in chr(number).encode(errors="surrogatepass"))
        + bits(size - 1, {6: 8, 7: 16}.get(size_code, 0))
        + rate_bits
    )
    body = "".join(_subframe(random, *each) for each in zip(columns, depths, strict=True))
    return header + bytes([crc(header, 0x107)]) + packed(body)


def _subframe(random, values, depth):
    shared = int(np.bitwise_or.reduce(values))
    wasted = min((shared & -shared).bit_length() - 1, depth - 1) if shared else 0
    values, depth = values >> wasted, depth - wasted

    def start(kind, plain):
        flag = "1" + "0" * (wasted - 1) + "1" if wasted else "0"
        return bits(kind, 7) + flag + "".join(bits(value, depth) for value in plain)

    if (values == values[0]).all() and random.integers(4):
        return start(0, values[:1])
    if random.integers(2):
        order = random.integers(5)
        kind, weights, shift, parameters = 8 + order, FIXED[order], 0, ""
    else:
        order, precision = random.integers(1, random.choice([13, 33])), random.integers(1, 16)
        weights = random.integers(-(2 ** (precision - 1)), 2 ** (precision - 1), order)
        kind, shift = 31 + order, random.integers(max(0, precision - 3), 16)
        parameters = bits(precision - 1, 4) + bits(shift, 5)
        parameters += "".join(bits(weight, precision) for weight in weights)
    predicted = np.convolve(values, [0, *weights])[: len(values)] >> shift
    residual = (values - predicted)[order:]
    if not len(residual) or np.abs(residual).max() >= 2**30 or not random.integers(8):
        return start(1, values)
    return start(kind, values[:order]) + parameters + _residual(random, residual, order)


def _residual(random, residual, order):
    size, method = len(residual) + order, random.integers(2)
    partition_order = random.choice([n for n in range(9) if not size % 2**n and size >> n > order])
    text, escape = bits(method, 2) + bits(partition_order, 4), 2 ** (4 + method) - 1
    cuts = np.arange(1, 2**partition_order) * (size >> partition_order) - order
    for part in np.split(residual, cuts):
        folded = np.where(part < 0, -2 * part - 1, 2 * part).tolist()
        width = max(folded).bit_length()
        parameter = max(0, width - random.integers(-1, 8))  # up to 127 zeros in a row
        if parameter >= escape or not random.integers(5):
            text += bits(escape, 4 + method) + bits(width, 5)
            text += "".join(bits(value, width) for value in part)
        else:
            text += bits(parameter, 4 + method)
            text += "".join("0" * (n >> int(parameter)) + "1" + bits(n, parameter) for n in folded)
    return text
