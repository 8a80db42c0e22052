"""Many columns against a few targets: NHSIC, and the sums that each column's null needs."""
