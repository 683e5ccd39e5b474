"""Parameters and the FQE engine of the missing-reward estimators."""
