"""The metrics and the trace table of a fixed-point iteration."""

import numpy as np

from bellmark.algorithms.offline.protocol import Columns, Estimate


class Trace:
    """The value and an error after each iteration. `error_column` names the error in trace.csv."""

    def __init__(self, error_column: str) -> None:
        self._error_column = error_column
        self._rows: list[tuple[float, float | None]] = []

    def append(self, value: float, error: float | None) -> None:
        self._rows.append((value, error))

    def build_tables(self) -> dict[str, Columns]:
        """Return the table `trace`, or no table if nothing was appended."""
        if not self._rows:
            return {}
        values, errors = np.array(self._rows, float).T
        iterations = np.arange(1, values.size + 1)
        return {"trace": {"iteration": iterations, "estimate": values, self._error_column: errors}}


def add_convergence_metrics(
    estimate: Estimate, converged: bool, iterations: int, trace: Trace, q_error: float | None = None
) -> Estimate:
    """Return `estimate` with `converged`, `iterations`, `q_error` if known, and the trace."""
    metrics = {"converged": float(converged), "iterations": iterations}
    if q_error is not None:
        metrics["q_error"] = q_error
    return estimate.extend(metrics=metrics, tables=trace.build_tables())
