"""The results directory: its SQLite store and its CSV files."""
