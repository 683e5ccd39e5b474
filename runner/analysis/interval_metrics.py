"""The metrics of a family that together form an interval estimate."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bellmark.runner.config import catalog


class IntervalMetrics(NamedTuple):
    """Metric names by role: the key `interval` of conf/family/NAME.yaml."""

    centre: str
    low: str
    high: str
    #: The exact value that `centre` estimates.
    reference: str
    #: A fraction that the figure prints beside each interval.
    annotation: str
    #: Further bounds on the estimated value.
    bounds: Sequence[str]

    @property
    def value_metrics(self) -> set[str]:
        """The metrics that have the unit of the estimate."""
        return {self.centre, self.low, self.high, self.reference, *self.bounds}


def load_interval_metrics(family: str) -> IntervalMetrics | None:
    """Return the interval metrics that `family` declares, or None if it reports no intervals."""
    roles = catalog.load_entry("family", family).get("interval")
    return IntervalMetrics(**roles) if roles else None


def get_disjoint_warnings(intervals: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return one warning if two of `intervals`, (low, high) by estimator, are disjoint."""
    lows = {name: low for name, (low, _) in intervals.items() if not math.isnan(low)}
    highs = {name: high for name, (_, high) in intervals.items() if not math.isnan(high)}
    if not (lows and highs):
        return []
    lowest, highest = min(highs, key=highs.__getitem__), max(lows, key=lows.__getitem__)
    if highs[lowest] >= lows[highest] or math.isclose(highs[lowest], lows[highest]):
        return []
    return [
        f"The intervals of {lowest} and {highest} are disjoint, so at least one of them misses the "
        "value. Check each estimator's assumptions and warnings."
    ]
