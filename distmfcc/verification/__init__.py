"""Checks a finished store. See docs/store.md."""
