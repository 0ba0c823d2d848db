"""The PyTorch networks. Only training imports them."""
