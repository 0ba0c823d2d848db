"""Turns one machine's signal into a result for each segment. `Monitor` is the entry point."""
