"""Decides which graphs of a model to ask its front end for, asks for them, and lists them on disk."""
