"""Readers of the operating signals (run state, speed and load) that the plant provides."""
