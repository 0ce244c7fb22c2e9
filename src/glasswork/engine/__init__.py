"""Owns the plans of all front ends, with their options, caches and tuning database. Internal."""
