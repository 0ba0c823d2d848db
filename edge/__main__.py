"""The `gearwatch` command, which is also `python -m edge`."""

import os
import signal
import sys


def main() -> None:
    """Prepare the process, run the requested command, and exit with its status."""
    if sys.argv[1:2] == ["run"]:
        # Block SIGHUP before the slow imports, so that an early reload is deferred, not fatal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    # Open /dev/null on any closed standard stream, or the next file or socket would reuse it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # Work is parallelized over machines and files; BLAS threads would only compete with it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.stdout:
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    from edge.cli import app

    try:
        app()
    except Exception as error:
        from edge.cli.errors import report_error

        sys.exit(report_error(error))


if __name__ == "__main__":
    main()
