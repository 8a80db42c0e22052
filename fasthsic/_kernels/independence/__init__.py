"""The sums, permutations and tails that the tests of independence need."""
