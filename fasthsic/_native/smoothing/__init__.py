"""The design matrix and the small solves of the regression on other variables."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
