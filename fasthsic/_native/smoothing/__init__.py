"""The loops of the regression on other variables: its design, landmarks, trees and scans."""

from fasthsic._native import compiled_folder

__path__.append(compiled_folder(__name__))
