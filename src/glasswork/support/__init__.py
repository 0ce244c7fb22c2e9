"""Helpers that know nothing of tensors: wording, the console, files, locks and the operating system."""
