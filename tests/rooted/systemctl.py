"""Stands in for systemctl and its one service, under TEST_ROOT. `sleep` plays ollama.

TEST_SERVICE can make the service "die" while it is preloaded, or "ignore" LD_PRELOAD.
"""

import os
import signal
import sys

root = os.environ["TEST_ROOT"]
unit = f"{root}/etc/systemd/system/ollama.service"
loaded, pid_file = f"{root}/../loaded", f"{root}/../pid"


def read(path):
    return open(path).read() if os.path.exists(path) else ""


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def variables():
    lines = [line for line in read(loaded).splitlines() if line.startswith("Environment=")]
    pairs = [line.removeprefix("Environment=").strip('"').replace("%%", "%") for line in lines]
    return dict(pair.split("=", 1) for pair in pairs)


verb, pid = sys.argv[1], read(pid_file)
if verb == "daemon-reload":
    names = sorted(os.listdir(f"{unit}.d")) if os.path.isdir(f"{unit}.d") else []
    write(loaded, read(unit) + "".join(read(f"{unit}.d/{name}") for name in names))
elif verb == "show":
    words = [f"{name}={value}" for name, value in variables().items()]
    print("Environment=" + " ".join(f'"{word}"' if " " in word else word for word in words))
    print(f"MainPID={pid or 0}\nUser=\nLoadState={'loaded' if read(unit) else 'not-found'}")
    print(f"ActiveState={'active' if pid else 'inactive'}")
elif verb == "restart":
    if int(pid or 0):
        os.kill(int(pid), signal.SIGKILL)
    env, habit = variables(), os.environ.get("TEST_SERVICE")
    if habit == "ignore":
        env.pop("LD_PRELOAD", None)
    dies = habit == "die" and "LD_PRELOAD" in env
    # The caller waits for the end of its pipes.
    os.closerange(1, 3)
    write(pid_file, "0" if dies else str(os.posix_spawn("/bin/sleep", ["ollama", "60"], env)))
else:
    sys.exit(f"unexpected {sys.argv}")
