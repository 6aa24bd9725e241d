"""The Zarr store: its layout, its writers and its reader. See docs/store.md."""
