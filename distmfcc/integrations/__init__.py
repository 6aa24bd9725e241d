"""Bridges from a store to other tools. Each imports its tool, so none is imported here."""
