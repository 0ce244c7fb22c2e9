"""Fuzzers for what reads users' files: the ONNX importer, IR text, tactics files and traces.

Each takes a sound file, changes a few of its parts, and uses it as a user would. That has to work, or else
end in a `gw.Error`. The changes know the format, since random bytes seldom get past its first check.
"""
