"""The steps of LARS between two knots. `_methods/selection/lars.py` has the method."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
