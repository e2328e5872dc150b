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


def _hides_the_users_python(environment: dict[bytes, bytes]) -> bool:
    """uvx puts the environment that it has made first in PATH, with a python that has only us.

    `run -- python train.py` would start that one, and find no PyTorch. An environment that has been
    activated, or has been given other packages, is one that the user has chosen.
    """
    first = environment.get(b"PATH", b"").partition(b":")[0]
    return (
        b"UV" in environment
        and first == os.fsencode(Path(sys.prefix, "bin"))
        and environment.get(b"VIRTUAL_ENV") != os.fsencode(sys.prefix)
        and len(list(Path(__file__).parent.parent.glob("*.dist-info"))) == 1
    )


def main() -> None:
    # Python ignores these, and the program that is run would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = _environment()
    if _hides_the_users_python(environment):
        # At the end it still provides greenboost itself, to a script that is run.
        first, *others = environment[b"PATH"].split(b":")
        environment[b"PATH"] = b":".join([*others, first])
    command = Path(__file__).with_name("greenboost")
    os.execve(command, ["greenboost", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
