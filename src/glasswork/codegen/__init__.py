"""Prints Loops as source text, and holds the vector maths functions. Internal."""
