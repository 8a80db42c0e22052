"""A screen: each column in bins, sums of the null model's arrays by bin, and their tails.

Start with `screen.pyx`, and with `null_model.pxd` for what it is given.
"""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
