"""Turns a graph into a plan: fusion, layouts, weight packing and memory. Internal."""
