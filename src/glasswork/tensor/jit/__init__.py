"""Traces a Python function, and guards the plan that comes of it."""
