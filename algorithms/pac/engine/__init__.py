"""The PAC loop, its problem, exact policy evaluation, and what the family reports."""
