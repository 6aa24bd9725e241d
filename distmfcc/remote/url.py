"""A place in a bucket, with the few operations of a `Path` that a store needs."""

import re
from dataclasses import dataclass

from distmfcc.basics.locations import shown

BUCKET_SCHEMES = ("s3", "gs")

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_ODD_KEY = re.compile(r"(^|/)\.{0,2}/|(^|/)\.{1,2}$|[\0-\x1f\x7f\ud800-\udfff]")


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the bucket or host, and the rest, in which no character is special."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return scheme.lower(), bucket, key


def bucket_fault(bucket: str) -> str | None:
    """It never quotes the name, which may be part of a secret."""
    if "@" in bucket or ":" in bucket:
        return "a bucket's URL takes no credentials or port. Set them in the environment"
    return None if _BUCKET.fullmatch(bucket) else "the URL names no bucket. Write s3://BUCKET/PATH"


def is_odd_key(key: str) -> bool:
    """With an empty part, `.`, `..` or a control character. obstore takes no such key."""
    return bool(_ODD_KEY.search(key))


@dataclass(frozen=True)
class Url:
    text: str

    def __post_init__(self) -> None:
        scheme, bucket, key = split_url(self.text)
        key = key.rstrip("/")
        if scheme not in BUCKET_SCHEMES:
            raise ValueError(f"a store cannot lie at {scheme}://. Give a folder, s3:// or gs://")
        if fault := bucket_fault(bucket):
            raise ValueError(fault)
        if shown(self.text) != self.text:
            raise ValueError("a bucket's URL takes no signature. Leave out the query")
        if is_odd_key(key):
            raise ValueError(
                f"{shown(self.text)!r} has `//`, `.`, `..` or a control character. Leave that out"
            )
        object.__setattr__(self, "text", f"{scheme}://{bucket}/{key}".rstrip("/"))

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0]) if split_url(self.text)[2] else self
