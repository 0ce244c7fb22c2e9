"""Options, plans by shape, the caches, the tuning database and the model. Internal."""
