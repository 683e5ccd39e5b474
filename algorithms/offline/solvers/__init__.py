"""Recursions and fixed-point iterations that several estimators use."""
