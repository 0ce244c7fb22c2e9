"""The searches: over one kernel's tactics, over the choices above kernels, and their share of the budget."""
