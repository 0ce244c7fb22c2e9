"""Compares traces as data, and puts the result into words. Nothing here compiles or runs."""
