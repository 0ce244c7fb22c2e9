"""Lowers a kernel and its tactic to Loops, and defines the possible and default tactics. Internal."""
