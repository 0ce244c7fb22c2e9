"""The pipeline's driver, the caches, and running a plan. Internal."""
