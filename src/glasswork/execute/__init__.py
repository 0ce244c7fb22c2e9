"""Runs compiled programs: launchers, arenas, weights and results. Internal."""
