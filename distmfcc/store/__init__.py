"""The Zarr store: its layout, its writers and its reader. See docs/store.md."""

from pathlib import Path

from distmfcc.remote import Url

StorePath = Path | Url

LOCK = "lock"
"""The file that a job has in its store while it runs."""

PARTIAL = ".distmfcc-partial"
"""Ends the name of a file that is still being written."""
