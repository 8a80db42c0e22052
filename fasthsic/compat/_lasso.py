"""The interface of pyHSICLasso 1.4.2."""

import os
import warnings
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fasthsic import plot
from fasthsic._input.arrays import is_sparse
from fasthsic._input.opening import open_source
from fasthsic._input.options import check_choice, check_count, check_flag
from fasthsic._input.sources import Source
from fasthsic._input.tables import check_same_length, read_column, with_labels
from fasthsic._methods.measures.clustering import similarity_linkage
from fasthsic._methods.measures.matrix import nhsic_matrix
from fasthsic._methods.selection.lasso import check_rounds
from fasthsic._system.threads import thread_limit
from fasthsic.compat._lasso_conventions import (
    PublishedFit,
    correlations,
    published_lasso,
    shuffled_blocks,
)
from fasthsic.compat._ranking import Ranking
from fasthsic.compat._reading import check_row_order, read_arrays, read_file
from fasthsic.compat._writing import FilePath, new_figure, save_dendrogram, save_heatmap, write_csv

if TYPE_CHECKING:
    from pandas import Index


class HSICLasso:
    """pyHSICLasso's class, with its blocks and therefore its selections.

    Call `input`, then `regression` or `classification`, then any of the rest. New code should use
    `fasthsic.hsic_lasso`, which uses every row and needs no blocks.

    Attributes
    ----------
    X_in, Y_in : ndarray of shapes (d, n) and (outputs, n)
        The data, with a sample to a column.
    featname : list of length d
    A : list of int
        The selected features, largest weight first.
    beta, Xty : ndarray of shape (d, 1)
        The weight and the relevance of every feature.
    path : ndarray of shape (d, knots)
        The weights at each knot.
    lam : ndarray of shape (1, 4 d)
        The penalty at each knot, and then zeros.
    A_neighbors, A_neighbors_score : list
        For each selected feature, itself and then the `max_neighbors` most like it, and their NHSIC
        with it. They are found on first use, so leave the data unchanged until then.
    linkage_dist, hclust_featname, hclust_featnameindex
        The tree that `linkage` made, and the names and indices of its leaves.

    References
    ----------
    Climente-Gonzalez, Azencott, Kaski and Yamada (2019), Block HSIC Lasso.

    Examples
    --------
    >>> import numpy as np
    >>> from fasthsic.compat import HSICLasso
    >>> X = np.random.default_rng(0).normal(size=(200, 50))
    >>> model = HSICLasso()
    >>> model.input(X, X[:, 3] ** 2) and model.regression(1)
    True
    >>> model.get_index(), model.get_features()
    ([3], ['4'])
    """

    _index: "Index | None" = None  # the labels of the samples

    def __init__(self) -> None:
        self.input_file: Path | None = None
        self.X_in: Any = None
        self.Y_in: Any = None
        self.featname: Any = None
        self.A: Any = None
        self.beta: np.ndarray | None = None
        self.Xty: np.ndarray | None = None
        self.path: np.ndarray | None = None
        self.lam: np.ndarray | None = None
        self.linkage_dist: np.ndarray | None = None
        self.hclust_featname: Any = None
        self.hclust_featnameindex: Any = None
        self.max_neighbors = 10
        self._has_names = False
        self._fit: PublishedFit | None = None

    def input(
        self,
        X: Any,
        Y: ArrayLike | None = None,
        featname: Sequence[Hashable] | None = None,
        *,
        output_list: Sequence[str] = ("class",),
        row_names: str | bool = True,
    ) -> bool:
        """Take the data, from a file or from arrays.

        Parameters
        ----------
        X : path of a .csv, .tsv or .mat file; or an (n, d) array, data frame or sparse matrix
        Y : array_like of shape (n,) or (n, outputs)
            The target, unless it is in the file.
        featname : sequence of length d, optional
            By default the column names, or else "1", "2" and so on.
        output_list : list of str
            The target's columns in a .csv or .tsv file.
        row_names : str or bool
            A column of such a file to leave out. Leading columns without a name always are. By
            default so is a first column of distinct text, and one that seems to number the rows is
            an error; False makes both features.
        """
        path = Path(X) if isinstance(X, str | os.PathLike) else None
        if (path is None) == (Y is None):
            raise TypeError("input takes either a file's name alone, or X and Y")
        if path is None:
            data = read_arrays(X, Y)
        else:
            outputs = [output_list] if isinstance(output_list, str) else list(output_list)
            if not outputs or len(set(outputs)) < len(outputs):
                raise ValueError(f"output_list must name distinct columns; got {output_list!r}")
            data = read_file(path, outputs, row_names)
        d, n = data.X.shape
        check_same_length(X=n, y=data.Y.shape[1])
        names = data.names if featname is None else featname
        names = None if names is None else list(names)
        if names is not None and len(names) != d:
            raise ValueError(f"featname has {len(names)} names for {d} features")
        self.input_file, self.X_in, self.Y_in, self._index = path, data.X, data.Y, data.samples
        self.featname, self._has_names = names or [*map(str, range(1, d + 1))], bool(names)
        return True

    def regression(
        self,
        num_feat: int = 5,
        B: int | None = 20,
        M: int = 3,
        discrete_x: bool = False,
        max_neighbors: int = 10,
        n_jobs: int | None = -1,
        covars: ArrayLike | None = None,
        covars_kernel: str = "Gaussian",
    ) -> bool:
        """Select features for a quantity.

        Parameters
        ----------
        num_feat : int
            How many to select. If the path ends before that, there is a warning. Of tied
            features the earlier are selected, as in `fasthsic.hsic_lasso`.
        B, M : int
            The rows in a block, and how many times they are shuffled, up to 10,000. B = 0 is the
            full kernel.
        discrete_x : bool
            Treat every feature as classes.
        max_neighbors : int
            How many neighbours to keep for each selected feature.
        n_jobs : int
            If positive, the most threads to use.
        covars : array_like of shape (n,) or (n, c), optional
            Covariates C, which take ``NHSIC(y, C) NHSIC(x, C)`` from each feature's relevance.
        covars_kernel : {"Gaussian", "Delta"}
        """
        options = num_feat, B, M, discrete_x, max_neighbors, n_jobs, covars, covars_kernel
        return self._select("regression", *options)

    def classification(
        self,
        num_feat: int = 5,
        B: int | None = 20,
        M: int = 3,
        discrete_x: bool = False,
        max_neighbors: int = 10,
        n_jobs: int | None = -1,
        covars: ArrayLike | None = None,
        covars_kernel: str = "Gaussian",
    ) -> bool:
        """Select features for class labels. The parameters are those of `regression`."""
        options = num_feat, B, M, discrete_x, max_neighbors, n_jobs, covars, covars_kernel
        return self._select("classification", *options)

    def _samples(self) -> Any:
        if self.X_in is None or self.Y_in is None:
            raise UnboundLocalError("there is no data yet; call input first")
        return self.X_in.T

    def _source(self, discrete: bool) -> Source:
        source = open_source(self._samples(), "X", discrete, as_published=True)
        if self._has_names and len(self.featname) == source.d:
            source.labels = self.featname
        # In a file such a column is as likely to be prices or dates as it is to be classes.
        if self.input_file and not discrete and source.categorical.any():
            column = int(source.categorical.argmax())
            raise ValueError(
                f"column {source.label(column)!r} of {self.input_file} holds text such as "
                f"{self.X_in[column, 0]!r}; make it numbers, pass discrete_x=True if it holds "
                "classes, or leave it out with input's row_names"
            )
        return source

    def _select(
        self,
        task: str,
        num_feat: int,
        B: int | None,
        M: int,
        discrete_x: bool,
        max_neighbors: int,
        n_jobs: int | None,
        covars: ArrayLike | None,
        covars_kernel: str,
    ) -> bool:
        count, size = check_count(num_feat, "num_feat"), check_count(B, "B", 2) if B else 0
        neighbors = check_count(max_neighbors, "max_neighbors", 0)
        kernel = check_choice(covars_kernel, "covars_kernel", ("Gaussian", "Delta"))
        discrete = check_flag(discrete_x, "discrete_x")
        source = self._source(discrete)
        blocks = shuffled_blocks(source.n, size, check_rounds(M, "M"))
        if unused := source.n % blocks.shape[1]:
            warnings.warn(
                f"B = {size} does not divide the {source.n} samples, so each round leaves out "
                f"{unused}; B=0 uses them all",
                RuntimeWarning,
                stacklevel=3,
            )
        if covars is not None and 0 in np.shape(with_labels(covars, "covars")[0]):
            covars = None
        check_row_order(self._index, covars, "covars")
        with thread_limit(n_jobs) if n_jobs and n_jobs > 0 else nullcontext():
            result, estimator = published_lasso(
                source, self.Y_in.T, task, count, blocks, neighbors, covars, kernel == "Delta"
            )
        self._fit = PublishedFit(result, self.X_in.T, discrete, estimator)
        self.__dict__.pop("_neighbors", None)
        self.max_neighbors, self.A = neighbors, result.selected.tolist()
        self.Xty, self.beta = result.relevance[:, None], np.zeros((source.d, 1))
        self.beta[result.selected, 0] = result.coef
        knots = len(result.path.penalties)
        self.path, self.lam = np.zeros((source.d, knots)), np.zeros((1, max(4 * source.d, knots)))
        self.path[result.path.features] = result.path.coef.T
        self.lam[0, :knots] = result.path.penalties
        return True

    def _fitted(self) -> PublishedFit:
        if self._fit is None:
            raise UnboundLocalError("nothing is selected yet; call regression or classification")
        return self._fit

    @cached_property
    def _neighbors(self) -> tuple[list[list[int]], list[np.ndarray]]:
        fit = self._fitted()
        result = fit.result
        # Below 1 for a feature that is constant in some blocks.
        own = [fit.redundancy([feature])[0, 0] for feature in result.selected]
        indices = np.column_stack([result.selected, result.neighbors])
        return indices.tolist(), list(np.column_stack([own, result.neighbor_scores]))

    @property
    def A_neighbors(self) -> list[list[int]] | None:
        return self._neighbors[0] if self._fit else None

    @property
    def A_neighbors_score(self) -> list[np.ndarray] | None:
        return self._neighbors[1] if self._fit else None

    def get_index(self) -> list[int]:
        """The selected features, largest weight first."""
        return self.A

    def get_index_score(self) -> np.ndarray:
        """Their weights."""
        return self._fitted().result.coef.copy()

    def get_features(self) -> list[Hashable]:
        """Their names."""
        return [self.featname[k] for k in self._fitted().result.selected]

    def _nearest(self, part: int, feat_index: int, num_neighbors: int) -> Any:
        if feat_index >= (count := len(self._fitted().result.selected)):
            raise IndexError(f"feat_index is {feat_index}, but {count} features were selected")
        return self._neighbors[part][feat_index][1 : num_neighbors + 1]

    def get_index_neighbors(self, feat_index: int = 0, num_neighbors: int = 5) -> list[int]:
        """The features most like the selected one of rank `feat_index`, nearest first."""
        return self._nearest(0, feat_index, num_neighbors)

    def get_index_neighbors_score(self, feat_index: int = 0, num_neighbors: int = 5) -> np.ndarray:
        """Their NHSIC with it."""
        return self._nearest(1, feat_index, num_neighbors)

    def get_features_neighbors(self, feat_index: int = 0, num_neighbors: int = 5) -> list[Hashable]:
        """Their names."""
        return [self.featname[k] for k in self._nearest(0, feat_index, num_neighbors)]

    def _ranking(self) -> Ranking:
        return Ranking(self.featname, self.get_index_score(), *self._neighbors)

    def dump(self) -> None:
        """Print the selected features, their weights over the largest, and five neighbours each."""
        print(self._ranking().table())

    def linkage(self, method: str = "ward") -> bool:
        """Cluster the selected features and their neighbours by 1 - NHSIC, with SciPy's `method`.

        As in pyHSICLasso, the last of several selected features is left out.
        """
        fit, groups = self._fitted(), self._neighbors[0]
        if not groups:
            raise ValueError("no feature was selected, so there is nothing to cluster")
        features = list(dict.fromkeys(k for group in groups[:-1] or groups for k in group))
        self.linkage_dist = similarity_linkage(fit.redundancy(features), method)
        self.hclust_featnameindex = features
        self.hclust_featname = [self.featname[k] for k in features]
        return True

    def _tree(self) -> tuple[np.ndarray, list[Hashable]]:
        if self.linkage_dist is None:
            raise UnboundLocalError("there is no tree yet; call linkage first")
        return self.linkage_dist, self.hclust_featname

    def _values(self, features: list[int]) -> np.ndarray:
        X = self.X_in
        return X.tocsr()[features].toarray() if is_sparse(X) else X[features]

    def plot_path(self, filepath: FilePath = "path.png") -> bool:
        """Save a picture of the weights along the path."""
        result, figure = replace(self._fitted().result, names=self.get_features()), new_figure()
        plot.path(result, ax=figure.subplots())
        figure.savefig(filepath)
        return True

    def plot_dendrogram(self, filepath: FilePath = "dendrogram.png") -> bool:
        """Save a picture of the tree that `linkage` made."""
        save_dendrogram(filepath, *self._tree())
        return True

    def plot_heatmap(self, filepath: FilePath = "heatmap.png") -> bool:
        """Save a picture of that tree beside its features' values."""
        tree, names = self._tree()
        rows = zip(self._values(self.hclust_featnameindex), names, strict=True)
        values = np.array([read_column(row, "X", name)[0] for row, name in rows], float)
        save_heatmap(filepath, values, tree, names)
        return True

    def save_param(self, filename: FilePath = "param.csv") -> None:
        """Save what `dump` prints, with all the neighbours."""
        self._ranking().save(filename, self._fitted().result.neighbors.shape[1])

    def save_score(self, filename: FilePath = "aggregated_score.csv") -> None:
        """Save scores that spread each selected feature's over its neighbours, by their NHSIC.

        Beside each is the feature's Pearson correlation with the first output.
        """
        totals = self._ranking().spread_scores()
        order = sorted(totals, key=totals.__getitem__, reverse=True)
        pearson = correlations(self._values(order).T, self.Y_in[0])
        rows = ((str(self.featname[k]), totals[k], r) for k, r in zip(order, pearson, strict=True))
        write_csv(filename, ["Feature", "Score", "Pearson Corr"], rows)

    def save_HSICmatrix(self, filename: FilePath = "HSICmatrix.csv") -> bool:
        """Save the (d, d) matrix of `fasthsic.nhsic_matrix`, without a header."""
        np.savetxt(filename, nhsic_matrix(self._samples()), fmt="%.7f", delimiter=",")
        return True
