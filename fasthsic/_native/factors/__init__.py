"""Kernels as factors, banded or dense, and their products."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
