"""Runs an allowed command of a Kaldi or Lhotse manifest. Nothing else reaches a shell."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from distmfcc.audio.file import LocalFile
from distmfcc.errors import ClipError
from distmfcc.locations import shown

MAX_OUTPUT_BYTES = 32 << 30

_POLL_SECONDS = 0.005  # within a longer wait, Python looks ever more rarely
_SAID_BYTES = 1024
_QUOTED = re.compile(r"-c: .*\d: `")
_CLOSED_PIPE = 128 + signal.SIGPIPE  # a later stage had all that it wanted


def output_of(command: bytes, check: Callable[[], None]) -> LocalFile:
    """`check` is called whenever it has printed more.

    A failure in any stage of a pipe counts, as later ones would pass on a part of the audio.
    The command stays in the session of its decoder, and so ends with it.
    """
    arguments: list[str | bytes] = ["bash", "-o", "pipefail", "-c", command]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as said:
        with subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=said, process_group=0
        ) as process:
            try:
                _wait(process, [output, said], check)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode not in (0, _CLOSED_PIPE) or not _size_of(output):
            said.seek(max(0, _size_of(said) - _SAID_BYTES))
            raise ClipError(_reason(process.returncode, said.read()))
        return LocalFile(os.dup(output.fileno()))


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
    return f"its command {outcome}{f' ({last_line})' * bool(last_line)}. Try it in a shell"
