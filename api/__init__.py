"""Reinforcement-learning theory experiments at compiled speed, scored against exact truth.

rows = bellmark.run("env.eps_r=0.5", algo="fedsarsa", agents=[1, 10, 40])
results = bellmark.load("outputs/speedup")
solution = bellmark.solve(P, R, gamma=0.9)
"""

# Lazy, because the command line starts by importing this package.
lazy from bellmark.envs.mdp.builders import from_arrays, from_rows
lazy from bellmark.envs.mdp.solvers import Solution
lazy from bellmark.envs.support.errors import InputError
lazy from bellmark.policies import evaluate_policies
lazy from bellmark.reports import compare, plot
lazy from bellmark.runner.analysis.results import Results
lazy from bellmark.runs import RunFailed, describe, load, run
lazy from bellmark.solvers import evaluate, solve
lazy from bellmark.tuning import tune

__all__ = [
    "InputError",
    "Results",
    "RunFailed",
    "Solution",
    "compare",
    "describe",
    "evaluate",
    "evaluate_policies",
    "from_arrays",
    "from_rows",
    "load",
    "plot",
    "run",
    "solve",
    "tune",
]
