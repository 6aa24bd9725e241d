"""Steps from one tar header to the next: ustar, GNU and pax.

This runs as plain Python, and `tar_compiled` has Numba compile the same functions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.formats import SIGNATURE_BYTES

Bytes = NDArray[np.uint8]

BLOCK = 512
MAX_TEXT_BYTES = 1 << 20
MAX_NAME_BYTES = 4096
MAX_PADDING_BYTES = 8 << 20
WINDOW_BYTES = MAX_TEXT_BYTES + 2 * BLOCK
TEXT, BINARY, HARD_LINK, SOFT_LINK, FOLDER = range(5)
"""What a member is. Text has no zero byte, and is at most MAX_TEXT_BYTES long."""
FINISHED, FULL, TRUNCATED, DAMAGED, SCATTERED, OVERSIZED, BLANK, UNREADABLE = range(8)
"""Why a walk stopped."""

_READ_BYTES = 6 << 10  # reaches from one audio member to the next, past a transcript
_SIZE, _CHECKSUM, _TYPE, _LINK, _MAGIC, _PREFIX = 124, 148, 156, 157, 257, 345
_NAME_BYTES, _PREFIX_BYTES = 100, 155
_HARD, _SOFT, _DIRECTORY, _PAX, _SOLARIS_PAX, _GLOBAL, _LONG_NAME, _LONG_LINK = b"125xXgLK"
_FIFO, _SPARSE, _CONTINUED, _DUMP = b"6SMD"
_SPACE, _DOT, _SLASH, _ZERO, _UNDERSCORE = b" ./0_"
_POSIX, _PATH_IS, _LINK_IS, _SIZE_IS, _SPARSE_KEY, _HERE = (
    np.frombuffer(text, np.uint8)
    for text in (b"ustar\0", b"path=", b"linkpath=", b"size=", b"GNU.sparse.", b"./")
)


def read_at(source: Any, into: Bytes, offset: int) -> int:
    """Returns the number of bytes read."""
    source.seek(offset)
    return int(source.readinto(into.data))


def find(data: Bytes, byte: int) -> int:
    """Where it first lies, or the length."""
    return len(data.tobytes().partition(bytes([byte]))[0])


def begins(data: Bytes, prefix: Bytes) -> bool:
    return data[: len(prefix)].tobytes() == prefix.tobytes()


# Numba's cache of this watches no other file: change this one too when `tar_compiled` changes.
def walk(
    source: Any,
    size: int,
    at: int,
    window: Bytes,
    rows: NDArray[np.int64],
    heads: Bytes,
    out: Bytes,
) -> tuple[int, int, int, int]:
    """Lists members from byte `at` on, until the archive ends or `rows` or `out` is full.

    Each gets a row of kind, offset and size, its first bytes in `heads`, and three strings in
    `out`: its name before the first dot, the rest of it, and its text or its link's target.
    Returns why it stopped, at which byte, and how much of `rows` and `out` it filled.
    """
    held = np.zeros(2, np.int64)
    name, link = np.empty(MAX_NAME_BYTES, np.uint8), np.empty(MAX_NAME_BYTES, np.uint8)
    count = used = zeros = name_bytes = link_bytes = 0
    pax_size = -1
    while at < size or not zeros:
        if at + BLOCK > size:
            return TRUNCATED, at, count, used
        header = _view(source, window, held, at, BLOCK)
        if len(header) < BLOCK:
            return UNREADABLE, at, count, used
        total = int(header.sum())
        if not total:  # the end, unless `cat` has joined another archive on
            at, zeros = at + BLOCK, zeros + BLOCK
            if zeros > MAX_PADDING_BYTES:
                return BLANK, at - zeros, count, used
            continue
        zeros, flag = 0, int(header[_TYPE])
        checksum, length = header[_CHECKSUM:_TYPE], _member_size(header[_SIZE : _SIZE + 12])
        if length < 0 or _number(checksum, 8) != total - int(checksum.sum()) + 8 * _SPACE:
            return DAMAGED, at, count, used
        if flag in (_SPARSE, _CONTINUED):
            return SCATTERED, at, count, used
        is_about_next = flag in (_PAX, _SOLARIS_PAX, _GLOBAL, _LONG_NAME, _LONG_LINK)
        if _HARD <= flag <= _FIFO:
            length = 0
        elif pax_size >= 0 and not is_about_next:
            length = pax_size
        start = at + BLOCK
        if length > size - start:
            return TRUNCATED, at, count, used
        following = start + (length + BLOCK - 1) // BLOCK * BLOCK

        if is_about_next:
            if length > MAX_TEXT_BYTES:
                return OVERSIZED, at, count, used
            body = _view(source, window, held, start, length)
            if flag == _LONG_NAME:
                name_bytes = _copy(name, 0, body)
            elif flag == _LONG_LINK:
                link_bytes = _copy(link, 0, body)
            while flag in (_PAX, _SOLARIS_PAX) and len(body) and body[0]:  # "LENGTH KEY=VALUE\n"
                digits = find(body, _SPACE)
                end = _number(body[:digits], 10)
                if not digits < end <= len(body):
                    return DAMAGED, at, count, used
                record, body = body[digits + 1 : end - 1], body[end:]
                if begins(record, _PATH_IS):
                    name_bytes = _copy(name, 0, record[len(_PATH_IS) :])
                elif begins(record, _LINK_IS):
                    link_bytes = _copy(link, 0, record[len(_LINK_IS) :])
                elif begins(record, _SIZE_IS):
                    pax_size = _number(record[len(_SIZE_IS) :], 10)
                elif begins(record, _SPARSE_KEY):
                    return SCATTERED, at, count, used
            if max(name_bytes, link_bytes) == MAX_NAME_BYTES:
                return OVERSIZED, at, count, used
            at = following
            continue

        path = name[: name_bytes or _short_name(name, header)]
        kind, text = BINARY, link[:0]
        if flag in (_HARD, _SOFT):
            kind = HARD_LINK if flag == _HARD else SOFT_LINK
            text = link[: link_bytes or _copy(link, 0, header[_LINK : _LINK + _NAME_BYTES])]
        elif flag in (_DIRECTORY, _DUMP) or not len(path) or path[-1] == _SLASH:
            kind = FOLDER
        else:
            body = _view(source, window, held, start, min(length, BLOCK))
            heads[count] = 0
            heads[count, : min(len(body), SIGNATURE_BYTES)] = body[:SIGNATURE_BYTES]
            if length <= MAX_TEXT_BYTES and find(body, 0) == len(body):
                body = _view(source, window, held, start, length)
                if len(body) < length:
                    return UNREADABLE, at, count, used
                if find(body, 0) == length:
                    kind, text = TEXT, body
        while begins(path, _HERE):
            path = path[2:]
        base = len(path) - find(path[::-1], _SLASH)
        dot = base + 1 + find(path[base + 1 :], _DOT)
        is_from_macos = (
            len(path) > base + 1 and path[base] == _DOT and path[base + 1] == _UNDERSCORE
        )
        if not is_from_macos:
            rows[count, 0], rows[count, 1], rows[count, 2] = kind, start, length
            used = _put(out, _put(out, _put(out, used, path[:dot]), path[dot:]), text)
            count += 1
        at, name_bytes, link_bytes, pax_size = following, 0, 0, -1
        if count == len(rows) or len(out) - used < MAX_TEXT_BYTES + 2 * MAX_NAME_BYTES:
            return FULL, at, count, used
    return FINISHED, at, count, used


def _view(source: Any, window: Bytes, held: NDArray[np.int64], at: int, count: int) -> Bytes:
    """Good until the next call, and short if reading fails. `held` bounds what `window` has."""
    if at < held[0] or at + count > held[1]:
        held[0], wanted = at, min(count + _READ_BYTES, len(window))
        held[1] = at + read_at(source, window[:wanted], at)
    return window[at - held[0] : min(at + count, held[1]) - held[0]]


def _number(field: Bytes, base: int) -> int:
    """Negative unless it is digits, with at most spaces around them and a zero byte behind."""
    value = 0
    for byte in field:
        if _ZERO <= byte < _ZERO + base and value < 1 << 56:
            value = value * base + int(byte) - _ZERO
        elif not byte or (byte == _SPACE and value):
            break
        elif byte != _SPACE:
            return -1
    return value


def _member_size(field: Bytes) -> int:
    if field[0] != 0x80:
        return _number(field, 8)
    value = 0
    for byte in field[1:]:  # GNU's base 256, from 8 GiB on
        value = min(value, 1 << 54) * 256 + int(byte)
    return value


def _short_name(name: Bytes, header: Bytes) -> int:
    length = 0
    if header[_PREFIX] and begins(header[_MAGIC:], _POSIX):
        length = _copy(name, 0, header[_PREFIX : _PREFIX + _PREFIX_BYTES]) + 1
        name[length - 1] = _SLASH
    return _copy(name, length, header[:_NAME_BYTES])


def _copy(into: Bytes, at: int, string: Bytes) -> int:
    """As far as a zero byte, and as fits. Returns where the copy ends."""
    length = min(find(string, 0), len(into) - at)
    into[at : at + length] = string[:length]
    return at + length


def _put(out: Bytes, at: int, string: Bytes) -> int:
    end = _copy(out, at, string)
    out[end] = 0
    return end + 1


HELPERS = (_view, _number, _member_size, _short_name, _copy, _put)
