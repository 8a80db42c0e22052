"""Adapters to other libraries' interfaces. Each imports its library only when called."""

from fasthsic.compat._discovery import dowhy_test, register_causallearn

__all__ = [
    "dowhy_test",
    "register_causallearn",
]
