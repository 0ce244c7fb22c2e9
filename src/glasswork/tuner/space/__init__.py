"""Presents a kernel's tactics as the decisions that a search walks."""
