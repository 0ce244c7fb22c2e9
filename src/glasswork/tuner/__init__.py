"""Searches a compilation's choices for faster ones, and checks each. Internal: `session.py` is the way in."""
