"""Holds the pipeline, which takes a graph through every pass to a program. Internal."""
