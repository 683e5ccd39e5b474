"""`run dry_run=true`: the planned runs and their estimated time, memory and disk use."""

from collections import defaultdict

from bellmark.envs.support.formatting import format_bytes
from bellmark.envs.support.memory_sources import PROCESS_BYTES
from bellmark.runner.execution.scheduling import choose_worker_count
from bellmark.runner.execution.sweep_runner import SweepRunner
from bellmark.runner.planning.validation import ValidatedRun
from bellmark.runner.reporting.terminal import format_table
from bellmark.runner.storage.seed_ranges import count_seeds

_STARTUP_SECONDS = 3.0
_RUN_OVERHEAD_SECONDS = 1.4e-3
_RUN_OVERHEAD_BYTES = 8e3
_HEADER = ["algo", "env", "runs", "seeds", "to do", "core time", "memory per seed"]

#: The number of missing seeds of each run.
type _PendingCounts = dict[ValidatedRun, int]


def format_dry_run(runner: SweepRunner) -> str:
    """Return a table with a row per algorithm and environment, followed by the totals."""
    pending_counts = runner.count_pending_seeds()
    runs = list(pending_counts)
    groups: dict[tuple[str, str], _PendingCounts] = defaultdict(dict)
    for run, count in pending_counts.items():
        groups[run.spec.config["algo"], run.spec.config["env"]][run] = count
    rows = [_format_row(algo, env, groups[algo, env]) for algo, env in sorted(groups)]
    if _has_unknown_cost(pending_counts):
        time_text = "unknown, since it depends on your code. Time a small run first"
        memory_text = "unknown"
    else:
        worker_count = choose_worker_count(runner.request.options.workers, runs)
        parallelism = runner.launcher.parallelism if runner.launcher else worker_count
        duration = _format_duration(_estimate_wall_seconds(pending_counts, parallelism))
        cores = "1 core" if parallelism == 1 else f"{parallelism} cores"
        time_text = f"{duration} on {cores}, once compiled"
        memory_text = format_bytes(_estimate_memory_bytes(runs, worker_count))
    tuning_text = ""
    if runner.tuner:
        tuning_text = "The points that the search will choose count as runs still to do.\n"
    return (
        f"{format_table(_HEADER, rows)}\n{tuning_text}\n"
        f"Estimated time:   {time_text}\n"
        f"Estimated memory: {memory_text}\n"
        f"Estimated disk:   {format_bytes(runner.disk_bytes)}\n"
        "This was a dry run: nothing was run or written."
    )


def _format_row(algo: str, env: str, pending_counts: _PendingCounts) -> list[str]:
    time_text = memory_text = "unknown"
    if not _has_unknown_cost(pending_counts):
        time_text = _format_duration(_estimate_cpu_seconds(pending_counts))
        memory_text = format_bytes(max(run.cost.memory for run in pending_counts))
    return [
        algo,
        env,
        f"{len(pending_counts):,}",
        f"{sum(count_seeds(run.seeds) for run in pending_counts):,}",
        f"{sum(pending_counts.values()):,}",
        time_text,
        memory_text,
    ]


def _estimate_cpu_seconds(pending_counts: _PendingCounts) -> float:
    return sum(count * run.cost.seconds for run, count in pending_counts.items())


def _estimate_wall_seconds(pending_counts: _PendingCounts, parallelism: int) -> float:
    costs = [run.cost for run, count in pending_counts.items() if count]
    max_seed_seconds = max((cost.seconds for cost in costs), default=0.0)
    return (
        max(_estimate_cpu_seconds(pending_counts) / parallelism, max_seed_seconds)
        + sum(cost.setup_seconds for cost in costs) / parallelism
        + _STARTUP_SECONDS
        + _RUN_OVERHEAD_SECONDS * len(pending_counts)
    )


def _estimate_memory_bytes(runs: list[ValidatedRun], worker_count: int) -> float:
    return (
        PROCESS_BYTES
        + worker_count * max(run.cost.memory for run in runs)
        + max(run.cost.shared_memory for run in runs)
        + _RUN_OVERHEAD_BYTES * len(runs)
    )


def _has_unknown_cost(pending_counts: _PendingCounts) -> bool:
    return any(count and _has_user_code(run) for run, count in pending_counts.items())


def _has_user_code(run: ValidatedRun) -> bool:
    """Return whether `run` calls an algorithm, regressor or policy that has no cost model."""
    spec = run.spec
    return (
        not spec.schema.algorithm.module.__name__.startswith("bellmark.algorithms.")
        or bool(spec.config.get("algo.regressor"))
        or any(path.suffix.lower() == ".py" for path in spec.get_input_files())
    )


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
