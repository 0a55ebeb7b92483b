"""The benchmark driver. `main` runs the `rows`, on a `cluster` and beside the `peers`."""
