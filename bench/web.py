"""A server that the benchmark has started, on a loopback port of its own."""

import json
import socket
from http.client import HTTPConnection, HTTPException
from typing import Any

from bench import NoAnswer

HOST = "127.0.0.1"


class Client:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        with socket.create_server((HOST, 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def ask(self, path: str, request: object = None) -> Any:
        """POSTs the request as JSON, or GETs if there is none."""
        connection = HTTPConnection(HOST, self.port, timeout=self._timeout)
        try:
            body = None if request is None else json.dumps(request)
            connection.request("POST" if body else "GET", path, body)
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
            if reply.status != 200:
                raise NoAnswer(f"{path} answered {reply.status}: {text[:500]}")
            return json.loads(text)
        except (OSError, HTTPException, ValueError) as error:
            raise NoAnswer(f"{path} gave no answer: {error!r}") from error
        finally:
            connection.close()

    def answers(self, path: str) -> bool:
        try:
            self.ask(path)
        except NoAnswer:
            return False
        return True
