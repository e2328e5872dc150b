"""GreenBoost against llama.cpp's own offload, on a real GPU. Run as `python3 -m bench`."""


class BenchError(Exception):
    """A failure whose message tells the user the cause."""


class NoAnswer(BenchError):
    """A server's failure, whose cause is in what that server has printed."""
