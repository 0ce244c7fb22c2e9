"""Glasswork: a tensor compiler that you can see through."""
