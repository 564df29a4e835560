"""Compile for H100s, with no card present, what the library would run on them."""
