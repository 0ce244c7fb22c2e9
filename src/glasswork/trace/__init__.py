"""Traces: what one holds (`model`, `graphs`), its file (`file`, `records`, `reader`), and its timeline.

The runtime writes them, through `engine/recording/switch.py`. docs/traces.md says what users may rely on.
"""
