"""Kernel + Tactic -> Loops, with the space of tactics and the default one. Internal."""
