"""Hierarchical clustering of features by their NHSIC."""

import numpy as np


def similarity_linkage(similarity: np.ndarray, method: str) -> np.ndarray:
    """SciPy's linkage matrix for the distances 1 - similarity; it has no rows for one feature."""
    from scipy.cluster.hierarchy import linkage

    if len(similarity) < 2:
        return np.zeros((0, 4))
    return linkage(1 - similarity[np.triu_indices(len(similarity), 1)], method)


def leaf_order(tree: np.ndarray) -> np.ndarray:
    """The leaves of a linkage matrix, from left to right."""
    from scipy.cluster.hierarchy import leaves_list

    return leaves_list(tree) if len(tree) else np.zeros(1, np.intp)
