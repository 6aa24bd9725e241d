"""Opens or looks for one file of an input, on a file system or behind a URL."""

import os
from typing import BinaryIO

from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError


def open_input(location: str) -> BinaryIO:
    """A manifest or an archive, seekable. Raises JobError if it cannot be opened."""
    try:
        if is_url(location):
            from distmfcc.remote.reading import open_url

            return open_url(location)
        return open(location, "rb")
    except OSError as error:
        raise JobError(
            f"input: {shown(location)} cannot be read: {error.strerror}. Check the path."
        ) from error


def is_file(location: str) -> bool:
    if is_url(location):
        from distmfcc.remote.reading import exists

        return exists(location)
    return os.path.isfile(location)


def may_be_file(location: str) -> bool:
    """Also a dead link, and a URL whose server will not say."""
    if is_url(location):
        from distmfcc.remote.reading import is_missing

        return not is_missing(location)
    return os.path.lexists(location) and not os.path.isdir(location)
