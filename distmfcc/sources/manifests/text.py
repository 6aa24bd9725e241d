"""A manifest's text in blocks of whole lines, and errors that name a line."""

import gzip
import io
import zlib
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError
from distmfcc.sources.input_file import open_input

BLOCK_CHARACTERS = 1 << 21
LONGEST_LINE = 1 << 27
HEAD_CHARACTERS = 1 << 14


class Block(NamedTuple):
    origin: str
    first_line: int
    text: str
    """Its lines are parted by a line feed, whatever the file has."""


def line_error(origin: str, line: int, problem: str) -> JobError:
    return JobError(f"input: {origin}, line {line}: {problem}")


def quoted(value: str) -> str:
    """A manifest's own words, as a message may show them."""
    value = shown(value)
    return repr(value if len(value) <= 100 else value[:100] + "...")


def beside(location: str, name: str = "") -> str:
    """A link's signature holds for that link alone, and is left out."""
    if is_url(location) and location.lower().startswith("http"):
        location = location.partition("?")[0]
    return "".join(location.rpartition("/")[:2]) + name


def read_blocks(location: str, size: int | None = None) -> Generator[Block, None, None]:
    origin, line = shown(location), 1
    with open_input(location) as file:
        try:
            is_gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            plain = gzip.GzipFile(fileobj=file) if is_gzipped else file
            with io.TextIOWrapper(plain, "utf-8-sig", "surrogateescape") as stream:
                while text := stream.read(size or BLOCK_CHARACTERS):
                    _refuse_other_bytes(Block(origin, line, text))
                    rest = stream.readline(LONGEST_LINE)
                    last = line + text.count("\n")
                    _refuse_other_bytes(Block(origin, last, rest))
                    if len(rest) == LONGEST_LINE:
                        problem = f"it has over {LONGEST_LINE:,} characters. Write a clip a line."
                        raise line_error(origin, last, problem)
                    yield Block(origin, line, text + rest)
                    line = last + 1
        except (OSError, EOFError, zlib.error) as error:
            raise JobError(
                f"input: {origin} cannot be read to its end: {error}. Copy or download it again."
            ) from error


def read_head(location: str) -> Block:
    """Enough lines to tell a format by."""
    blocks = read_blocks(location, HEAD_CHARACTERS)
    with closing(blocks):
        return next(blocks, Block(shown(location), 1, ""))


def _refuse_other_bytes(block: Block) -> None:
    at = block.text.find("\0")
    if at < 0 and not block.text.isascii():
        try:
            block.text.encode()
        except UnicodeEncodeError as error:
            at = error.start
    if at >= 0:
        line = block.first_line + block.text.count("\n", 0, at)
        found = "a zero byte" if block.text[at] == "\0" else "bytes of another encoding"
        problem = f"this is not UTF-8 text: it has {found}. Save the file as UTF-8 text or CSV."
        raise line_error(block.origin, line, problem)
