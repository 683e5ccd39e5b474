"""The off-policy evaluation problem, and the checks of an estimator's requirements."""
