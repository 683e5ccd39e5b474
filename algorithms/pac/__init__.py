"""Discounted learners that explore along a single trajectory, scored by their bad steps."""
