"""Has make build the package, and puts all of the result in the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = os.environ.get("BUILD", "build")
        jobs = len(os.sched_getaffinity(0))
        make = ["make", "-s", f"-j{jobs}", f"BUILD={build}", "python"]
        subprocess.run(make, cwd=self.root, check=True)

        build_data["force_include"][str(Path(self.root, build, "python/greenboost"))] = "greenboost"
        build_data["pure_python"] = False
        # Only make dist knows that its wheel works on other machines than this one.
        platform = os.environ.get("WHEEL_PLATFORM", sysconfig.get_platform().replace("-", "_"))
        build_data["tag"] = f"py3-none-{platform}"
