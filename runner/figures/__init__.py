"""Figures, drawn from the CSVs of a results directory alone."""
