"""The tabular model: its type, builders, sampling and exact solvers."""
