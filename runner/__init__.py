"""Commands, sweeps, the results directory, statistics, figures and claims."""
