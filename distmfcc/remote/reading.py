"""Inputs behind s3://, gs://, https:// and http://."""

import io
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import ClipError, JobError, RunError
from distmfcc.remote.bucket import PAGE, locate
from distmfcc.remote.failures import PastTheEnd, ServiceError
from distmfcc.remote.file import RangeFile
from distmfcc.remote.threads import in_flight
from distmfcc.remote.url import split_url
from distmfcc.remote.web import Link

NANOSECONDS = 10**9

_SORTED_AT_A_TIME = 1 << 20
_URLS_PER_LISTING = 4 * PAGE
_URLS_WORTH_A_PAGE = 12
"""A page of a listing takes about as long as this many HEADs, and costs as much."""
_UNKNOWN_SIZE_GUESS = 2 << 20


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("https://", "http://"))


def open_url(url: str) -> BinaryIO:
    """Seekable. From a server that sends no ranges, all is downloaded to a nameless file first."""
    if is_web(url):
        with ExitStack() as unused:
            copy = unused.enter_context(tempfile.TemporaryFile())
            size = Link(url).size_or_download(copy)
            if size is None:
                copy.seek(0)
                unused.pop_all()
                return copy
    else:
        size = _status(url)[0]
    return io.BufferedReader(RangeFile(partial(_read, url), size))


def exists(url: str) -> bool:
    """Whether it is an object that may be read. Raises JobError if the service cannot say."""
    with refusing_the_job(url):
        return _status_if_readable(url) is not None


def is_missing(url: str) -> bool:
    """Whether the service says so, which is more than forbidding it."""
    with refusing_the_job(url):
        try:
            _status(url)
        except (FileNotFoundError, PermissionError) as error:
            return isinstance(error, FileNotFoundError)
    return False


def sizes_and_times(urls: Packed) -> NDArray[np.int64]:
    """Bytes and nanoseconds, (2, n). Both are 0 for an object that is missing or forbidden."""
    found = np.zeros((2, len(urls)), np.int64)
    for number, block in enumerate(urls.blocks(_SORTED_AT_A_TIME)):
        texts = list(map(os.fsdecode, block))
        known = dict.fromkeys(sorted(texts), (0, 0))
        unlisted = []
        for listed, rest in in_flight(_from_listing, list(_runs(known))):
            known.update(listed)
            unlisted += rest
        known.update(zip(unlisted, in_flight(_status_or_zeros, unlisted), strict=True))
        first = number * _SORTED_AT_A_TIME
        found[:, first : first + len(texts)] = np.array([known[url] for url in texts]).T
    found[1] *= NANOSECONDS
    return found


def read_ranges(requests: Iterable[tuple[str, int, int]]) -> Iterator[memoryview | ClipError]:
    """Each (url, offset, size), in order. A range ends early where its object does.

    Offset -1 asks for the whole object, and then the size is only a hint.
    """
    return in_flight(_read_for_clip, requests, _bytes_expected)


@contextmanager
def refusing_the_job(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(
            f"input: {shown(url)} cannot be read: {error.strerror}. "
            "Check the URL, the credentials and the network."
        ) from None


def _read(url: str, offset: int, size: int) -> memoryview:
    with suppress(PastTheEnd):
        if offset < 0 or size > 0:
            if is_web(url):
                return memoryview(Link(url).read(offset, size))
            bucket, key = locate(url)
            return bucket.read(key, offset, size)
    return memoryview(b"")


def _read_for_clip(request: tuple[str, int, int]) -> memoryview | ClipError:
    try:
        return _read(*request)
    except ServiceError as error:
        raise RunError(
            f"Cannot read {shown(request[0])}: {error.strerror}. Check the credentials and the "
            "network, then run the same command again."
        ) from None
    except OSError as error:
        return ClipError(f"the file cannot be read: {error.strerror}. Check its URL")


def _bytes_expected(request: tuple[str, int, int]) -> int:
    _, offset, size = request
    return _UNKNOWN_SIZE_GUESS if offset < 0 and size <= 1 else size


def _status(url: str) -> tuple[int, int]:
    if is_web(url):
        return Link(url).status()
    bucket, key = locate(url)
    return bucket.status(key)


def _status_if_readable(url: str) -> tuple[int, int] | None:
    try:
        return _status(url)
    except ServiceError:
        raise
    except OSError:
        return None


def _status_or_zeros(url: str) -> tuple[int, int]:
    with refusing_the_job(url):
        return _status_if_readable(url) or (0, 0)


def _runs(in_order: Iterable[str]) -> Iterator[list[str]]:
    """Each lies in one bucket, or on one host."""
    for _, group in groupby(in_order, lambda url: url.split("/", 3)[:3]):
        urls = list(group)
        for start in range(0, len(urls), _URLS_PER_LISTING):
            yield urls[start : start + _URLS_PER_LISTING]


def _from_listing(urls: list[str]) -> tuple[dict[str, tuple[int, int]], list[str]]:
    """Lists from the first to the last, while that pays. Also returns those it did not find."""
    found: dict[str, tuple[int, int]] = {}
    if len(urls) >= _URLS_WORTH_A_PAGE and not is_web(urls[0]):
        with refusing_the_job(urls[0]):
            bucket, first = locate(urls[0])
            last, wanted = split_url(urls[-1])[2], set(urls)
            root = urls[0].removesuffix(first)
            folder = posixpath.commonpath([f"/{first}", f"/{last}"])[1:]
            try:
                for seen, each in enumerate(bucket.below(folder, first[:-1] or None), 1):
                    if root + each.key in wanted:
                        found[root + each.key] = each[1:]
                    pages = 0 if seen % PAGE else seen // PAGE
                    if each.key >= last or len(found) < pages * _URLS_WORTH_A_PAGE:
                        break
            except ServiceError:
                raise
            except OSError:  # reading may be allowed where listing is not
                pass
    return found, [url for url in urls if url not in found]
