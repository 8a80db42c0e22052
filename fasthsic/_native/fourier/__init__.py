"""Many dense, light-tailed columns against one target, with a column to each lane of float32.

Start with bundle.pxd, for the method. A column that does not suit it is left for the cells.
"""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
