"""The intermediate representation, and the machinery that every stage shares. Internal."""
