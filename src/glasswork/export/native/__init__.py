"""Holds the runtime of an exported library, which is written in a small part of Python.

Python never calls these functions. `translate.py` prints them as LLVM IR, so exporting needs no C compiler,
and mypy still checks them. The runtime is the same for every model, and reads the tables of `records.py`.
"""
