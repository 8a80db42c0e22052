"""Column-wise work: where the columns come from, the target, and NHSIC between the two."""
