"""Baselines of healthy operation: schema, fitting, comparison and deviation."""
