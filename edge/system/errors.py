"""Errors that a user can correct. The commands print them as one message and exit with 2."""

from drivers.source import SourceError
from models.errors import ModelError


class UserError(Exception):
    """An error whose message names the file, the location and the remedy."""


class BusyError(UserError):
    """Another process holds a port or a directory. A service should retry."""


USER_ERRORS = (UserError, SourceError, ModelError)


def format_error(error: Exception) -> str:
    """Return the message of `error`, with its type unless it is a user error."""
    return str(error) if isinstance(error, USER_ERRORS) else repr(error)
