"""Speed and memory benchmarks. Each suite is a module with `measure_rows()`."""
