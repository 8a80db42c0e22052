"""Single columns sorted into cells, and their NHSIC with targets.

Start with features.pxd, for the method, and column.pxd, for the struct that every file here reads.
"""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
