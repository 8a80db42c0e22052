"""Selection in stages, on residuals, and the search for pairs that act together."""
