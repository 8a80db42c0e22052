"""The terms of a regression, as functions of bins."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
