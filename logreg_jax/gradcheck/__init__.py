"""Verify derivatives against one another and against finite differences."""
