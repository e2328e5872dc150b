"""Plays llama-server for greenboost compare. It runs no model: SCRIPT holds its speeds, as JSON.

The keys of SCRIPT are "fast", "in_place", "alone" and "tuned". Each gives a decode speed, and
perhaps another "token" to answer with, or says that this run "fails" or "hangs".
"""

import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any


def role() -> str:
    if os.environ.get("GREENBOOST_REPORT") in ("all", "auto"):
        return "fast" if os.environ["GREENBOOST_ACCEL"] == "on" else "in_place"
    return "tuned" if "--fit-target" in sys.argv else "alone"


PART = json.loads(os.environ["SCRIPT"])[role()]


class Handler(BaseHTTPRequestHandler):
    def reply(self, body: Any) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        self.reply({"build_info": "b1-scripted"})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            self.reply({"tokens": list(range(len(request["content"].split())))})
            return
        timings = {"prompt_per_second": 1000, "predicted_per_second": PART["speed"]}
        self.reply({"timings": timings, "completion_probabilities": [{"id": PART.get("token", 1)}]})

    def log_message(self, *arguments: Any) -> None:
        pass


def main() -> None:
    with Path("runs").open("a") as runs:
        print(os.getpid(), role(), *sys.argv[1:], file=runs)
    if PART.get("fails"):
        sys.exit("failed to allocate a buffer")
    if PART.get("hangs"):
        signal.pause()
    stats = {
        "launches": {"cached": PART.get("cached", 9)},
        "expert_cache": {"lookups": 10, "misses": 2},
    }
    if role() == "fast":
        Path(os.environ["GREENBOOST_STATS"]).write_text(json.dumps(stats))
    ThreadingUnixStreamServer(sys.argv[sys.argv.index("--host") + 1], Handler).serve_forever()


if __name__ == "__main__":
    main()
