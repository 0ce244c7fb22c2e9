"""Defines traces: their contents (`model`, `graphs`), file (`file`, `records`, `reader`) and timeline.

The runtime writes them, through `engine/recording/switch.py`. docs/traces.md says what users may rely on.
"""
