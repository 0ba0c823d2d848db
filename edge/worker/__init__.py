"""A worker process. It owns a subset of the sources, with their machines and models."""
