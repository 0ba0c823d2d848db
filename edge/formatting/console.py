"""Terminal output: tables and JSON on stdout, and progress on stderr."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from edge.formatting.text import to_printable

ProgressCallback = Callable[[float], None]  # takes the completed fraction, from 0 to 1


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    sys.stdout.write(msgspec.json.encode(value).decode() + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, with `-` for None and spaces for control characters."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*("-" if cell is None else to_printable(cell) for cell in row))
    width = None if sys.stdout.isatty() else 400  # avoid wrapping in a pipe or a file
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


@contextmanager
def track_progress(description: str, delay_s: float = 0.0) -> Iterator[ProgressCallback]:
    """Yield a callback that shows progress as a bar if stderr is a terminal.

    Otherwise it prints a line at every 10%, except during the first `delay_s` seconds.
    """
    start_s = time.monotonic()
    if not sys.stderr.isatty():
        printed_tenths = 0

        def print_progress(fraction: float) -> None:
            nonlocal printed_tenths
            if int(fraction * 10) > printed_tenths and time.monotonic() - start_s >= delay_s:
                printed_tenths = int(fraction * 10)
                print(f"{description}: {10 * printed_tenths}%", file=sys.stderr)

        yield print_progress
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(escape(description), total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)
