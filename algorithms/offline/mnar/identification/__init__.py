"""Tests of whether the next state identifies the missing rewards."""
