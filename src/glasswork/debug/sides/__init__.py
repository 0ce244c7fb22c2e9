"""Runs the two sides of a `diff`, in a worker, for their values and their times."""
