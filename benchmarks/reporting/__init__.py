"""Turns measured figures into tables, charts and the pages of the manual."""
