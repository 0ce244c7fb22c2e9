"""Records the engine's compilations and runs in a trace. Internal."""
