from numpy import ndarray

from fasthsic._native.nulls.summary import KernelSummary

def summary_of_classes(sizes: ndarray) -> KernelSummary: ...
