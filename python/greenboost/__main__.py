"""The greenboost command. The program itself is in the package."""

import os
import signal
import sys
from pathlib import Path


def _environment() -> dict[bytes, bytes]:
    """As it was given, without the LC_CTYPE that Python adds in the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    pairs = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def main() -> None:
    # Python ignores these, and the program that is run would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = Path(__file__).with_name("greenboost")
    os.execve(command, ["greenboost", *sys.argv[1:]], _environment())


if __name__ == "__main__":
    main()
