"""Keeps one broken TLS connection from breaking the next. Importing it is enough, as a preload.

Python 3.12 with OpenSSL 3.6, unlike 3.11 with 3.0, can leave a broken pipe's error in the thread's
queue, where a healthy connection's next read finds it and fails. Dask has all its connections on
one thread, and drops some all the time.
"""

import ssl
from contextlib import suppress

from tornado.iostream import SSLIOStream

_close = SSLIOStream.close_fd
_spare_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_forget_errors(stream: SSLIOStream) -> None:
    _close(stream)
    with suppress(ssl.SSLError):  # Python empties the queue only when it reports such an error
        _spare_context.set_ciphers("none")


SSLIOStream.close_fd = _close_and_forget_errors  # type: ignore[method-assign,assignment]
