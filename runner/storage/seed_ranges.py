"""Sets of seeds, represented as sorted ranges that neither overlap nor adjoin."""

from bisect import bisect_right
from collections.abc import Iterable

SeedRanges = tuple[range, ...]


def merge_ranges(ranges: Iterable[range]) -> SeedRanges:
    """Return the union of `ranges`."""
    union: list[range] = []
    for seeds in sorted(filter(None, ranges), key=lambda seeds: seeds.start):
        if union and seeds.start <= union[-1].stop:
            union[-1] = range(union[-1].start, max(union[-1].stop, seeds.stop))
        else:
            union.append(seeds)
    return tuple(union)


def subtract_ranges(ranges: SeedRanges, removed_ranges: Iterable[range]) -> SeedRanges:
    """Return the seeds of `ranges` that are not in `removed_ranges`."""
    gaps = merge_ranges(removed_ranges)
    difference = []
    for seeds in ranges:
        start = seeds.start
        index = bisect_right(gaps, start, key=lambda gap: gap.stop)
        while index < len(gaps) and gaps[index].start < seeds.stop:
            difference.append(range(start, gaps[index].start))
            start = gaps[index].stop
            index += 1
        difference.append(range(start, seeds.stop))
    return merge_ranges(difference)


def count_seeds(ranges: Iterable[range]) -> int:
    """Return the total length of `ranges`."""
    return sum(map(len, ranges))


def format_ranges(ranges: Iterable[range]) -> str:
    """Return the stored form of `ranges`, such as `0:10 20:25`. Each stop is excluded."""
    return " ".join(f"{seeds.start}:{seeds.stop}" for seeds in ranges)


def parse_ranges(text: str) -> SeedRanges:
    """Invert `format_ranges`."""
    return tuple(range(*map(int, item.split(":"))) for item in text.split())
