"""Errors, formatting, hashes, memory limits and caches, used by every package."""
