"""Searching each algorithm's parameters on tuning seeds, with an equal budget for all."""
