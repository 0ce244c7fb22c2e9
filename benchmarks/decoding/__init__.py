"""What the part `decoding` is made of: its files, and its engines."""
