"""Proximal Newton, for one penalty or a path of them."""
