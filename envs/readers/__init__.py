"""Readers of models, logs and policies. Every table is read by `tables.reader.read_table`."""
