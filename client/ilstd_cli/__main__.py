"""The entry point of the `ilstd` command, and of `python -m ilstd_cli`."""

import io
import os
import signal
import sys


def run() -> None:
    """Make SIGTERM work before the slow imports begin, then run the command line."""
    # Linux drops a signal that process 1 of a container has no handler for. A server that is still
    # starting has nothing to drain, and it replaces this handler once it has.
    serving = sys.argv[1:2] == ["serve"]
    if serving or os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(0 if serving else 128 + number))
    if sys.platform == "linux":  # The image blocks it until here, so that an early one is not lost.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    if isinstance(sys.stdout, io.TextIOWrapper):  # Some terminals and pipes cannot take a γ.
        sys.stdout.reconfigure(errors="backslashreplace")
    from ilstd_cli.main import main  # noqa: PLC0415

    main()


if __name__ == "__main__":
    run()
