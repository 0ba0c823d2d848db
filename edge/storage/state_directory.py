"""The state directory, which one daemon locks at a time."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from edge.system.errors import BusyError, UserError


class StateDirectory:
    """An exclusive lock on the directory itself, which needs no free space on a full disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._descriptor = self._acquire_lock()
        except BlockingIOError as error:
            raise BusyError(
                f"Another gearwatch is using {path}. Stop it, or set another `state_dir`."
            ) from error
        except OSError as error:
            raise UserError(
                f"Cannot use {path} as `state_dir`: {error.strerror}. Set a writable directory."
            ) from error

    def _acquire_lock(self) -> int:
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def ensure_locked(self) -> None:
        """Recreate and lock the directory if it was deleted or moved, or raise OSError."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self.path.stat(), os.fstat(self._descriptor)):
                return
        try:
            descriptor = self._acquire_lock()
        except BlockingIOError as error:
            raise OSError(
                "the state directory was removed, and another gearwatch has locked the new one"
            ) from error
        os.close(self._descriptor)
        self._descriptor = descriptor

    def close(self) -> None:
        """Release the lock."""
        os.close(self._descriptor)
