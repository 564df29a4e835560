"""Training on shuffled batches, with optax."""
