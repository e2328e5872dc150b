"""Sizes, in the binary units that greenboost takes and prints."""

import re

MIB = 1 << 20
GIB = 1 << 30


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    size = int(float(match[1]) * (GIB if match[2] in "Gg" else MIB)) if match else 0
    if size < MIB:
        raise ValueError(f'bad size "{text}": expected 1M or more, as in 11.5G or 512M')
    return size


def size_option(size: int) -> str:
    return f"{size // MIB}M"


def size_text(size: float) -> str:
    return f"{size / GIB:.2f} GiB" if abs(size) >= GIB else f"{size / MIB:.0f} MiB"
