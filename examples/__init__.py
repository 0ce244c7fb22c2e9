"""Short programs that use Glasswork. Run them from the repository's root: `python -m examples.digits`."""
