"""HSIC as something to minimise: the loss, regression on it, and causal direction."""
