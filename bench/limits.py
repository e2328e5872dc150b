"""The speeds that the link or the disk allows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One pass over the weights: a step of decoding, or a micro-batch of a prompt."""

    tokens: int
    crossing: float  # bytes that it reads, and that have to come over the link or from the disk

    def limit(self, link: float) -> float:
        """In tokens a second, with all compute hidden behind the copies."""
        return self.tokens * link / self.crossing


def overflow(native_peak: int, context: int, unread: int, budget: int) -> int:
    """From what the engine holds all in VRAM, so GreenBoost's own buffers count against it."""
    return max(0, native_peak - context - unread - budget)
