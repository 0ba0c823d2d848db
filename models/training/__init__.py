"""Training of a bundle from labeled recordings. Requires the `train` extra."""
