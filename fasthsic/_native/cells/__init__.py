"""Single columns sorted into cells, and their NHSIC with targets."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
