"""Fitting the bridge function that imputes missing rewards."""
