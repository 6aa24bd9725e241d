"""Checks a finished store. See docs/verifying.md."""
