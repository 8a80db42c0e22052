"""The block estimator of NHSIC."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
