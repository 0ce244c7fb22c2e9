"""Counts the kernels that were compiled, without loading the compiler."""

_notes: list[None] = []  # Appending is atomic, and needs no lock that a fork could leave held.


def note_compiled() -> None:
    _notes.append(None)


def compile_count() -> int:
    """Returns how many kernels this process has compiled. Those found in a cache do not count."""
    return len(_notes)
