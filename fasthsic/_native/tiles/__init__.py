"""Gram matrices, a tile at a time, and the sums and order statistics over their pairs of rows."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
