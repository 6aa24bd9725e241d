"""The checksums of FLAC frames."""


def crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ (0x107 if crc & 0x80 else 0)
    return crc


def crc16_remainder(data: bytes, before: int) -> int:
    """0 if the bytes so far end with their own CRC-16. It is no CRC itself.

    Like `crc16_holds` in kernels/flac_bits.cuh it divides by x + 1, which leaves the parity, and
    by x^15 + x + 1. Modulo that, x^(15 n) = x^n + 1 for each power of two n, so Python's long
    integers fold a frame in a few steps.
    """
    value = int.from_bytes(data, "big")
    parity = (value.bit_count() ^ before) & 1
    value |= before >> 1 << 8 * len(data)
    while (length := value.bit_length()) > 15:
        n = 1 << ((length - 1) // 15).bit_length() - 1
        high = value >> 15 * n
        value = value & (1 << 15 * n) - 1 ^ high ^ high << n
    return value << 1 | parity
