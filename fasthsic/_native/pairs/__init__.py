"""Pairs of columns against a target: each column in a few bins, and their blocked products."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
