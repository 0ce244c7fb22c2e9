"""All the calls to the operating system that are not portable Python."""
