import pandas as pd

import bellmark
from bellmark.runner.analysis.bounds import find_bounds
from bellmark.runner.analysis.loading import resolve_results


def test_a_bound_follows_the_step_with_more_runs_than_checkpoints():
    rows = bellmark.run("algo.alpha=0.1,0.2,0.3", algo="fedsarsa", T=20, checkpoints=2, seeds=2)
    errors = rows[rows["metric"] == "mse"]
    recorded = errors.assign(metric="mse_bound", value=errors["step"] * 1.0)
    combined = pd.concat([errors, recorded], ignore_index=True)
    combined.attrs = rows.attrs
    results = resolve_results(combined)
    mse = results.metric("mse", [])
    assert find_bounds(results, mse).values.tolist() == mse["step"].tolist()
