"""Two variables: their kernels, and the sums over them that measures, tests and losses need."""
