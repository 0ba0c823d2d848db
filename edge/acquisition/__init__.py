"""Splits a source's samples into segments, each with its operating point."""
