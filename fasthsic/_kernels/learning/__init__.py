"""Gradients of HSIC, and kernel expansions to fit."""
