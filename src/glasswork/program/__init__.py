"""Defines models and compiled programs, as data that the compiler and the runtime share. Internal."""
