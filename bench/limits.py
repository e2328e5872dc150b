"""The speeds that the link allows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One pass over the weights: a token of each sequence, or a micro-batch of a prompt."""

    tokens: int
    native_speed: float  # tokens a second, all in VRAM
    overflow: float  # bytes that every step reads, and that VRAM cannot hold
    missed: float  # bytes of experts that the step uses, and that the cache lacks

    def limit(self, link: float) -> float:
        """In tokens a second. A miss is known only after routing, so its copy overlaps nothing."""
        compute = self.tokens / self.native_speed
        return self.tokens / (max(compute, self.overflow / link) + self.missed / link)


def overflow(native_peak: int, context: int, unread: int, budget: int) -> int:
    """From what the engine holds all in VRAM, so GreenBoost's own buffers count against it."""
    return max(0, native_peak - context - unread - budget)
