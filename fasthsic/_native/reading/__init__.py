"""Looks at the user's numbers where they lie: chunks of columns, scales and checks."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
