"""The decode speeds that the link allows."""


def dense_spilled(peak_ram: int, gpu_weights: int, budget: int) -> int:
    """The smaller of two counts, so that spilling more than it must earns GreenBoost nothing."""
    return max(0, min(peak_ram, gpu_weights - budget))


def dense_share(speed: float, spilled: int, link: float) -> float:
    """Every token reads every spilled byte."""
    return speed * spilled / link


def moe_limit(native_speed: float, missed_per_token: float, link: float) -> float:
    """A miss is known only once its layer's router has run, so its copy overlaps nothing."""
    return 1 / (1 / native_speed + missed_per_token / link)
