"""The records of the store: a run's description, and blocks of its results."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.runner.storage.seed_ranges import SeedRanges, count_seeds, merge_ranges
from bellmark.runner.storage.statistics import compute_mean_sem_count
from bellmark.runner.storage.sweep_tags import SweepTag


@dataclass(frozen=True, slots=True)
class RunRecord:
    """One version of a run."""

    #: The result of `format_run_key`.
    key: str
    run_id: str
    config: dict[str, Any]
    #: The other columns of runs.csv that are known before the run.
    details: dict[str, Any]
    #: The hash of each of the user's files, by name.
    input_hashes: dict[str, str]
    seeds: SeedRanges
    sweep_tags: frozenset[SweepTag]


@dataclass(frozen=True, slots=True)
class ResultBlock:
    """The metric values of some seeds of a run."""

    seeds: SeedRanges
    seconds: float
    #: The number of seeds with each note.
    notes: Counter[str]
    metrics: tuple[str, ...]
    steps: Ints
    #: [seeds, steps, metrics]; if `is_summary`, `compute_mean_sem_count` of that.
    values: Floats
    is_summary: bool = False

    def summarise(self) -> ResultBlock:
        """Return the block with its seeds reduced to their mean, standard error and count."""
        if self.is_summary:
            return self
        return replace(self, values=compute_mean_sem_count(self.values), is_summary=True)


class TablePart(NamedTuple):
    """The rows of one seed in `tables/NAME.csv`."""

    name: str
    seed: int
    arrow_stream: bytes


def format_run_key(run_id: str, version: str) -> str:
    """Return the store's primary key for this `version` of a run."""
    return f"{run_id}-{version}"


def concatenate_blocks(blocks: list[ResultBlock]) -> ResultBlock:
    """Return `blocks` as one, in seed order, with NaN where a block lacks a step or a metric."""
    if len(blocks) == 1:
        return blocks[0]
    blocks = sorted(blocks, key=lambda block: block.seeds[0].start)
    metrics = tuple(dict.fromkeys(name for block in blocks for name in block.metrics))
    steps = np.unique(np.concatenate([block.steps for block in blocks]))
    seeds = merge_ranges(seed_range for block in blocks for seed_range in block.seeds)
    values = np.full((count_seeds(seeds), steps.size, len(metrics)), np.nan)
    notes: Counter[str] = Counter()
    start = 0
    for block in blocks:
        step_indices = np.searchsorted(steps, block.steps)[:, None]
        metric_indices = [metrics.index(name) for name in block.metrics]
        values[start : start + len(block.values), step_indices, metric_indices] = block.values
        start += len(block.values)
        notes.update(block.notes)
    return ResultBlock(
        seeds=seeds,
        seconds=sum(block.seconds for block in blocks),
        notes=notes,
        metrics=metrics,
        steps=steps,
        values=values,
    )
