"""Regression on conditioning columns or covariates, in time linear in n."""
