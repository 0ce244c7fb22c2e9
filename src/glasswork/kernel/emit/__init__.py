"""Holds the one emitter, which turns a stage and its tactic into loops for any device."""
