"""`python -m benchmarks [SUITE...]`: print each suite's table, then the rows that are too slow."""

import argparse
import importlib
import os

from benchmarks.measure import print_table

SUITES = (
    "federated",
    "episodic",
    "episodic_peers",
    "pac",
    "traces",
    "offline",
    "mnar",
    "policies",
    "readers",
    "solvers",
    "sweeps",
    "defaults",
)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks", description=f"Suites: {', '.join(SUITES)}.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", choices=SUITES)
    suites = parser.parse_args().suites or SUITES
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As under `run`.
    slow_rows = []
    for suite in suites:
        rows = importlib.import_module(f"benchmarks.{suite}").measure_rows()
        print(f"\n### {suite}\n")
        print_table(rows)
        slow_rows += [row for row in rows if row.is_below_minimum]
    if slow_rows:
        print("\n### Rows below their minimum ratio, worst first\n")
        print_table(sorted(slow_rows, key=lambda row: row.ratio / row.min_ratio))


if __name__ == "__main__":
    main()
