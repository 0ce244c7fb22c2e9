"""What `bisect` and `reduce` search with: things to try, ways to test them, and delta debugging."""
