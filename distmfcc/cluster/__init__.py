"""The only code that uses Dask."""
