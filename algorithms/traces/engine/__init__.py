"""Sampling, deferred trace updates, hooks, and what the traces family reports."""
