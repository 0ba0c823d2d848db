"""One training method per model that `--model` accepts."""
