"""Loading, selecting and comparing results. Nothing here writes a results directory."""
