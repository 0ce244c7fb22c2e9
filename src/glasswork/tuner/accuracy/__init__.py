"""Finds the fastest mixture of precisions whose error on the user's samples keeps within a limit."""
