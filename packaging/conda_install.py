"""Installs packages from conda-forge into a directory.

usage: conda_install.py DIRECTORY PACKAGE...
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str, *packages: str) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads outlive the call, and sometimes crash an interpreter that shuts down.
    os._exit(0)
