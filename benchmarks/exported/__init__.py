"""Exported libraries, run by a C program in an empty environment."""
