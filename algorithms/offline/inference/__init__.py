"""Confidence intervals, bounds and diagnostics of estimates."""
