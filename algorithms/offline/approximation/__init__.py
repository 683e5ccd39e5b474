"""Function classes, feature maps and least-squares solvers."""
