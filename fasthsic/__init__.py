"""Exact HSIC in linear memory: dependence measures, tests, losses and feature selection."""

from fasthsic._config import show_config
from fasthsic._methods.learning.loss import hsic_loss
from fasthsic._methods.measures import hsic, median_sigma, nhsic, nystrom_factor

__version__ = "0.1.0"

__all__ = [
    "hsic",
    "hsic_loss",
    "median_sigma",
    "nhsic",
    "nystrom_factor",
    "show_config",
]
