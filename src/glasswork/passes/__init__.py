"""Holds the passes that turn a graph into a graph, and the table that orders them. Internal."""
