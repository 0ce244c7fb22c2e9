"""Loops -> source text, and the vector maths functions. Internal."""
