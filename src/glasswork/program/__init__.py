"""What a model and a compiled program are, as data that the compiler and the runtime share. Internal."""
