"""Holds the candidates, tests and delta debugging that `bisect` and `reduce` share."""
