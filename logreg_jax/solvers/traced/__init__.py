"""Whole fits that JAX can trace."""
