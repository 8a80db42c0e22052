"""Feature selection by HSIC Lasso."""
