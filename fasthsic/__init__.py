"""Exact HSIC in linear memory: dependence measures, tests, losses and feature selection."""

from fasthsic import _stored
from fasthsic._config import show_config
from fasthsic._methods.independence.conditional import conditional_hsic_test
from fasthsic._methods.independence.joint import joint_hsic_test
from fasthsic._methods.independence.pairwise import hsic_test
from fasthsic._methods.independence.result import HSICTestResult
from fasthsic._methods.independence.two_samples import mmd_test
from fasthsic._methods.learning.causal import CausalDirectionResult, causal_direction
from fasthsic._methods.learning.loss import hsic_loss
from fasthsic._methods.measures.cka import cka
from fasthsic._methods.measures.matrix import nhsic_matrix
from fasthsic._methods.measures.pairwise import hsic, median_sigma, nhsic, nystrom_factor
from fasthsic._methods.selection.lars import LassoPath
from fasthsic._methods.selection.lasso import hsic_lasso
from fasthsic._methods.selection.result import HSICLassoResult
from fasthsic._methods.selection.screen import HSICScreenResult, hsic_screen
from fasthsic._methods.stagewise.interactions import hsic_interactions
from fasthsic._methods.stagewise.results import HSICInteractionsResult, HSICSelectResult
from fasthsic._methods.stagewise.select import hsic_select

__version__ = "0.3.0"

__all__ = [
    "CausalDirectionResult",
    "HSICInteractionsResult",
    "HSICLassoResult",
    "HSICScreenResult",
    "HSICSelectResult",
    "HSICTestResult",
    "LassoPath",
    "causal_direction",
    "cka",
    "conditional_hsic_test",
    "hsic",
    "hsic_interactions",
    "hsic_lasso",
    "hsic_loss",
    "hsic_screen",
    "hsic_select",
    "hsic_test",
    "joint_hsic_test",
    "median_sigma",
    "mmd_test",
    "nhsic",
    "nhsic_matrix",
    "nystrom_factor",
    "show_config",
]

_stored.publish(__name__)
_stored.answer_to_old_paths()
