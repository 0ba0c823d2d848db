"""The daemon and the commands."""
