"""Helpers for all the other folders: wording, the console, files, locks, workers, timing and the system."""
