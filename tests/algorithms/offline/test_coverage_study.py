"""A quick seeded subset of `python -m benchmarks.interval_coverage`."""

from pathlib import Path

import pytest

# The root is on the path only here: its `envs` and `algorithms` would shadow users' modules.
with pytest.MonkeyPatch.context() as monkeypatch:
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    from benchmarks.coverage_cases import TABULAR_CASES
    from benchmarks.interval_coverage import get_valid_coverage, run_study, summarise_study


def test_default_intervals_cover_the_tabular_cases():
    seeds = dict.fromkeys(TABULAR_CASES, range(15)) | {"long uneven episodes": range(8)}
    summary = summarise_study(run_study(seeds))
    coverage = get_valid_coverage(summary)
    # The thresholds allow for the sampling error of so few logs.
    assert coverage.mean().min() >= 0.88 and coverage.min().min() >= 0.7
    ragged = summary.loc["long uneven episodes", "drl"]
    assert abs(ragged["bias"]) < 1 and ragged["width"] < 5  # The value is 13.4.


def test_default_intervals_cover_the_continuous_cases():
    names = ("bandit, 12", "missing rewards, 8", "3 actions, 9 mixed columns, censored")
    rows = run_study(dict.fromkeys(names, range(4)))
    assert (~rows["covered"]).groupby(rows["algo"]).sum().max() <= 2
    assert rows["width"].max() < 1.5 and rows.query("case == 'bandit, 12'")["width"].median() < 0.15
