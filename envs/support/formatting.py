"""Formatting numbers for messages."""


def format_step_count(count: float) -> str:
    """Return `count` with its unit, as in "1 step" or "2,000 steps"."""
    return "1 step" if count == 1 else f"{count:,} steps"


def format_bytes(size: float) -> str:
    """Return `size` bytes in decimal units, as in "1.5 GB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:,.1f} kB"
