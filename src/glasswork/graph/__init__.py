"""Graph rules, and the composite operations that all front ends share. Internal."""
