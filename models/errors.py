"""The exception that `models` raises for problems that the user can correct."""


class ModelError(Exception):
    """An unusable bundle, baseline or training set. The message gives the reason."""
