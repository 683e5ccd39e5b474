"""Simulators that generate logged episodes with a known true value."""
