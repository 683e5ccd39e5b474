"""Parsing CSV and Parquet files into typed columns."""
