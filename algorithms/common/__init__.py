"""The contract between a family and the runner, and code that families share."""
