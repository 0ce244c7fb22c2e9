"""Spreads the searches over a dask.distributed cluster."""
