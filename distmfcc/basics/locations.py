"""Where things lie: on a file system, or behind a URL.

A location is text, as manifests hold it. Only `shown` locations may enter a store or a message.
"""

import re
from typing import AnyStr

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_WEB_SECRETS = re.compile(r"^(https?://[^?#]*).*", re.IGNORECASE | re.DOTALL)
# A password may have been pasted with a bare `/`, `?` or `#`, as AWS keys have.
_USER = re.compile(r"^([^:]*://)([^/?#]*@|[^/?#:\[]*:(?!\d*([/?#]|$))[^@]*@)")
_PASSWORD = re.compile(r'://[^/\s"\0]*@', re.ASCII)
_SIGNING = "sig|signature|token|key|credential|password|secret|hmac|jwt|auth"
_SIGNED = re.compile(
    rf'(://[^\s"?\0]{{0,4096}}+)\?[^\s"\0]{{0,8192}}?(?:{_SIGNING})=[^\s"\0]*',
    re.ASCII | re.IGNORECASE,
)


def is_url(location: str) -> bool:
    return bool(_SCHEME.match(location))


def shown(location: str) -> str:
    """Without a password, or the query that signs a link."""
    if is_url(location):
        location = _WEB_SECRETS.sub(r"\1", _USER.sub(r"\1", location))
    return without_secrets(location)


def name_of(location: str) -> str:
    return shown(location).rstrip("/").rpartition("/")[2]


def without_secrets(text: AnyStr) -> AnyStr:
    """Of any text, whose links keep their queries unless those sign. A zero byte ends a link."""
    if isinstance(text, bytes):
        return without_secrets(text.decode("latin-1")).encode("latin-1") if b"://" in text else text
    return _SIGNED.sub(r"\1", _PASSWORD.sub("://", text)) if "://" in text else text
