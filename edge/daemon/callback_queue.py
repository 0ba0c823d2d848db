"""Schedules callbacks on the main thread from other threads."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import ParamSpec

Arguments = ParamSpec("Arguments")


class CallbackQueue:
    """A callback queue with a socket pair that wakes the main loop's poll."""

    def __init__(self) -> None:
        self._callbacks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._receiver, self._sender = socket.socketpair()
        self._receiver.setblocking(False)
        self._sender.setblocking(False)

    def fileno(self) -> int:
        """Return the descriptor that becomes readable on `wake_loop`."""
        return self._receiver.fileno()

    def get_wakeup_fd(self) -> int:
        """Return the write descriptor, for `signal.set_wakeup_fd`."""
        return self._sender.fileno()

    def post_callback(
        self,
        callback: Callable[Arguments, object],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """Queue a call for the main thread. Safe from any thread and from a signal handler."""
        self._callbacks.put(partial(callback, *args, **kwargs))
        self.wake_loop()

    def wake_loop(self) -> None:
        with suppress(OSError):  # a wakeup is already pending, or the socket is closed
            self._sender.send(b"!")

    def run_callbacks(self) -> None:
        """Run the callbacks that are queued now. Any that they post wait for the next call."""
        with suppress(BlockingIOError):
            self._receiver.recv(65_536)
        for _ in range(self._callbacks.qsize()):
            self._callbacks.get()()

    def close(self) -> None:
        self._receiver.close()
        self._sender.close()
