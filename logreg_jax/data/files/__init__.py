"""Files and frames, as batches of cleaned columns."""
