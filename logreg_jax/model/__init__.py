"""The fitted value, which holds no rows and needs no JAX."""
