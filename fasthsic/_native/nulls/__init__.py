"""Permutations, and the tails that need a loop."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
