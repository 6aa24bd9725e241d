"""Takes an accepted job through its workers to a finished store."""
