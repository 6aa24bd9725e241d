"""Runs an allowed command of a Kaldi or Lhotse manifest. Nothing else reaches a shell."""

import errno
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

from distmfcc.audio.file import LocalFile, write_scratch
from distmfcc.basics.locations import shown
from distmfcc.basics.retries import retried, scratch_errors
from distmfcc.errors import ClipError, RunError
from distmfcc.processes.children import users_environment

MAX_OUTPUT_BYTES = 32 << 30

_POLL_SECONDS = 0.005  # within a longer wait, Python looks ever more rarely
_SAID_BYTES = 1024
_SPARE_BYTES = 64 << 10
_QUOTED = re.compile(r"-c: .*\d: `")
_CLOSED_PIPE = 128 + signal.SIGPIPE  # a later stage had all that it wanted


def output_of(command: bytes, check: Callable[[], None]) -> LocalFile:
    """`check` is called whenever it has printed more.

    A failure in any stage of a pipe counts, as later ones would pass on a part of the audio.
    The command stays in the session of its decoder, and so ends with it.
    """
    with scratch_errors(), tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as said:
        with retried(partial(_start, command, output, said)) as process:
            try:
                _wait(process, [output, said], check)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        said.seek(max(0, _size_of(said) - _SAID_BYTES))
        last_words = said.read()
        has_failed = process.returncode not in (0, _CLOSED_PIPE) or not _size_of(output)
        _check_it_had_room(output, last_words if has_failed else b"")
        if has_failed:
            raise ClipError(_reason(process.returncode, last_words))
        return LocalFile(os.dup(output.fileno()))


def _start(command: bytes, output: IO[bytes], said: IO[bytes]) -> "subprocess.Popen[bytes]":
    arguments: list[str | bytes] = ["bash", "-o", "pipefail", "-c", command]
    try:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=said,
            env=users_environment(),
            process_group=0,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise ClipError("its command is too long for a shell. Put it in a script") from None
        raise RunError(
            f"Cannot start bash for the input's commands: {error.strerror}. Check that it is "
            "installed, and the limits on processes; then run the same job again."
        ) from error


def _check_it_had_room(output: IO[bytes], complaint: bytes) -> None:
    """Not every program that meets a full disk says so, or fails. So its file must still grow."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(number).encode() in complaint:
            raise OSError(number, os.strerror(number))
    size = _size_of(output)
    write_scratch(output.fileno(), bytes(_SPARE_BYTES), size)
    output.truncate(size)


def _wait(
    process: "subprocess.Popen[bytes]", outputs: list[IO[bytes]], check: Callable[[], None]
) -> None:
    seen = 0
    while (printed := sum(map(_size_of, outputs))) <= MAX_OUTPUT_BYTES:
        if printed > seen:
            seen = printed
            check()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return
    raise ClipError(f"its command printed over {MAX_OUTPUT_BYTES >> 30} GiB. Save it to a file")


def _size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _reason(status: int, said: bytes) -> str:
    lines = said.decode(errors="replace").replace("\0", "").strip().splitlines()
    # After a syntax error, the shell quotes the command, which may hold a password.
    last_line = next((line for line in reversed(lines) if not _QUOTED.search(line)), "")
    last_line = re.sub(r"\w+://\S+", lambda url: shown(url[0]), last_line)
    outcome = f"ended with status {status}" if status else "printed no audio"
    way_out = "Try it in a shell"
    if os.strerror(errno.ENOENT) in last_line:
        way_out += ". Its relative paths start from the working folder"
    return f"its command {outcome}{f' ({last_line})' * bool(last_line)}. {way_out}"
