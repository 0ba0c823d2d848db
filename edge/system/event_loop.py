"""An asyncio loop on its own thread, for the protocol libraries that need one."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

Result = TypeVar("Result")


class EventLoop:
    """Runs coroutines that other threads submit."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name=name, daemon=True)
        self._thread.start()

    def _run_loop(self) -> None:
        self._loop.run_forever()
        if tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=2))
        self._loop.close()

    def submit(self, coroutine: Coroutine[Any, Any, Result]) -> futures.Future[Result]:
        """Schedule `coroutine` on the loop, and return its future."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self) -> None:
        """Cancel the running tasks, and wait up to half a second for the thread."""
        with suppress(RuntimeError):  # it is closed already
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(0.5)
