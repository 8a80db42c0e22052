"""Adapters to other libraries' interfaces. Each imports its library only when called."""

from fasthsic._stored import publish
from fasthsic.compat._discovery import dowhy_test, register_causallearn
from fasthsic.compat._gamma import hsic_gam, hsic_test_gamma
from fasthsic.compat._lasso import HSICLasso
from fasthsic.compat._lingam import patch_lingam
from fasthsic.compat._tigramite import TigramiteTest

__all__ = [
    "HSICLasso",
    "TigramiteTest",
    "dowhy_test",
    "hsic_gam",
    "hsic_test_gamma",
    "patch_lingam",
    "register_causallearn",
]

publish(__name__)
