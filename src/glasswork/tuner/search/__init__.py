"""Holds the searches over a kernel's tactics and the choices above kernels, and shares the budget."""
