"""The step after a sweep, shared by the `run` command and the Python API."""

from dataclasses import dataclass
from pathlib import Path

from bellmark.runner.analysis.results import Results
from bellmark.runner.execution.sweep_runner import SweepRunner
lazy from bellmark.runner.reporting.artifacts import ArtifactWriter


@dataclass(frozen=True)
class SweepOutcome:
    #: Every run in the directory.
    all_results: Results
    #: The runs of this request.
    results: Results
    #: The figures and claims, or None if they were not written.
    artifacts: ArtifactWriter | None


def finalize_sweep(runner: SweepRunner, directory: Path, *, write_artifacts: bool) -> SweepOutcome:
    """Read the results that `runner` wrote to `directory`, and write their figures and claims."""
    all_results = Results.read(directory)
    artifacts = None
    if write_artifacts:
        artifacts = ArtifactWriter(directory).write_all(all_results, runner.request.options.figures)
    return SweepOutcome(
        all_results=all_results,
        results=all_results.where(run=[run.spec.run_id for run in runner.runs]),
        artifacts=artifacts,
    )
