"""Engines as people get them: other builds of llama.cpp, and other ways of starting it."""

from bench.engines import models
from bench.engines.installs import builds, hosts
from bench.engines.installs.setting import Install

_TIMED = (models.TIMED,)

# These run one at a time, after the other cases, because some of them are timed.
INSTALLS = (
    Install("static", "llama serve, static and stripped", builds.static, "--static", _TIMED),
    Install("python", "llama-cpp-python", builds.python, "--python", _TIMED),
    Install("foreign", "a ggml that is not understood", builds.foreign, "--foreign"),
    Install("ollama-line", "llama-server as ollama starts and kills it", hosts.as_ollama),
    Install(
        "router",
        "llama-server's router swaps two models",
        hosts.router,
        files=(models.DENSE, models.MOE),
    ),
    Install("rpc", "rpc-server, on loopback", hosts.rpc, "--rpc-server"),
)
