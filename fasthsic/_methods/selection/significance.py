"""From every column to its p-value against one or more targets, in one pass over X.

The core gives each pair of bandwidths an analytic tail. Where that is unsafe, the base pair's is
counted and the others are left out. The Cauchy rule then joins them. Listing tables takes the power
on rare columns from 43% to 51%, and permutations the worst level from 20% to 12%.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fasthsic._columns.comparisons import Chunk, Scores, excess_trace
from fasthsic._columns.null_model import NullModel, TargetModel, fixed_orders
from fasthsic._gram.bandwidths import BASE, RUNGS
from fasthsic._input.sources import Source
from fasthsic._methods.selection.null_model import COLUMN_RUNGS, for_shuffling
from fasthsic._nulls import choice, ladder
from fasthsic._nulls.distributions import Gamma
from fasthsic._nulls.resampling import Resampling, count_extremes, least_extreme
from fasthsic._smoothing.projection import Projection
from fasthsic._system.extras import progress_bar

# Among many columns only small p-values matter, so rough ones are counted only under the first
# level, and to the end only under the second.
ROUGH_LEVEL = 0.1
RESAMPLING = Resampling(stop_level=0.03)
MOST_TABLES = 200_000  # which take about as long to list as the permutations to run
PRECISION = 1e-4  # of a score: above the rounding of sums in float32
SHUFFLED_ENTRIES = 100_000_000  # of the target, for one column between checks for Ctrl-C
ENTRY_NS = 0.1
BATCH_WIDTH = 1024  # of the targets that meet a column together: their sums stay in the cache
ONE_SQUARE = Gamma.from_moments(0.0, 1.0, 8**0.5)  # a chi-square of one degree, in deviations
SIGN_SCORE = 1.959964  # a normal's, at 0.05 on both sides


class Significance(NamedTuple):
    """Arrays are (targets, columns)."""

    statistic: np.ndarray
    log_pvalue: np.ndarray
    null: np.ndarray  # the codes of `choice`
    sigma: np.ndarray
    sign: np.ndarray
    n: np.ndarray
    correlation: np.ndarray
    # Of the statistic's null.
    deviation: np.ndarray
    skewness: np.ndarray


def significant_sign(scores: np.ndarray) -> np.ndarray:
    """That of each standard normal score, or 0 where it is not significant."""
    return np.where(np.abs(scores) > SIGN_SCORE, np.sign(scores), 0).astype(np.int8)


@dataclass
class _Shuffles:
    """The `Shuffles` of some columns of a chunk."""

    model: NullModel
    chunk: Chunk
    columns: np.ndarray

    def __post_init__(self) -> None:
        entries = self.chunk.n * max(len(self.model.targets[0].columns), 16)
        self.cost_ns, self.batch = ENTRY_NS * entries, max(SHUFFLED_ENTRIES // entries, 4)
        self._orders = fixed_orders(self.chunk.n, RESAMPLING.n_resamples)

    def count(
        self, tests: np.ndarray, least: np.ndarray, wanted: np.ndarray, draws: range
    ) -> tuple[np.ndarray, np.ndarray]:
        scores = self.model.shuffled_scores(self.chunk, self.columns[tests], self._orders, draws)
        reached = (scores >= least[:, None]).cumsum(axis=1)
        short = np.count_nonzero(reached < wanted[:, None], axis=1)
        return np.minimum(reached[:, -1], wanted), np.minimum(draws.start + short + 1, draws.stop)


def _batches(targets: Sequence[TargetModel]) -> Iterator[Sequence[TargetModel]]:
    numbers = np.cumsum([len(target.columns) for target in targets]) // BATCH_WIDTH
    for number in np.unique(numbers):
        yield [targets[k] for k in np.flatnonzero(numbers == number).tolist()]


class Screen:
    """Some targets, ready for chunks of columns wherever they lie.

    They are orthogonal to the model of the `covariates`. `multiscale` is for the columns.
    """

    def __init__(
        self,
        source: Source,
        targets: Sequence[TargetModel],
        covariates: Projection | None = None,
        multiscale: bool = True,
    ) -> None:
        self._plain, self._policy = (Projection.of_mean(source.n), source.options.nan_policy)
        self._models = [
            self._model(covariates or self._plain, batch) for batch in _batches(targets)
        ]
        self._options: dict[str, object] = {
            "rungs": len(COLUMN_RUNGS) if multiscale else 1,
            "bandwidths": [RUNGS[place] for place in COLUMN_RUNGS],
        }

    def _model(self, covariates: Projection, targets: Sequence[TargetModel]) -> NullModel:
        return NullModel(covariates.groups, covariates.basis, targets, self._policy)

    def _count(
        self, target: TargetModel, chunk: Chunk, columns: np.ndarray, found: np.ndarray
    ) -> np.ndarray:
        """Replace the unsafe log p-values of the base pair, and return the codes of its nulls."""
        logs, listable = found["log_pvalue"], found["tables"] <= MOST_TABLES
        pearson3, rough, draws = found["log_pearson3"], found["rough"] > 0, RESAMPLING.n_resamples
        codes = choice.choose_null(pearson3, logs, rough, listable, draws, ROUGH_LEVEL)
        listed, drawn = codes == choice.EXACT, codes == choice.PERMUTATION
        if listed.any() or drawn.any():
            model = self._model(self._plain, [for_shuffling(target)])
            logs[listed] = np.minimum(model.log_exact_tails(chunk, columns[listed]), 0)
        if drawn.any():
            least = np.asarray(least_extreme(found["score"][drawn], 1.0, PRECISION))
            shuffles = _Shuffles(model, chunk, columns[drawn])
            extremes, total = count_extremes(shuffles, least, RESAMPLING)
            # The columns that no draw reaches would tie at the floor. They are put in the order of
            # their analytic p-values, between the floor and the next count, which keeps them valid.
            counts = np.where(extremes == 1, 1 + 1 / (1 - logs[drawn]), extremes)
            logs[drawn] = np.log(counts / total)
            if target.strata:
                # Shuffling across strata makes coincidences rarer, and so larger in deviations.
                logs[drawn] = np.maximum(logs[drawn], ONE_SQUARE.log_tail(found["score"][drawn]))
        return np.where(found["deviation"] > 0, codes, choice.EXACT)  # else it is 0 in any order

    def _join(
        self, target: TargetModel, chunk: Chunk, columns: np.ndarray, found: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log p-values, and the code of the strongest pair's null."""
        codes, logs = self._count(target, chunk, columns, found), found["log_pvalue"]
        if found["other_weights"][:, 0].any():
            # A smooth pair's p-value is far exactly where its Pearson III is.
            strongest = found["other_log_pvalues"].min(axis=1)
            codes = np.where(strongest < logs, choice.analytic_code(strongest), codes)
            weights = np.insert(found["other_weights"], 0, ladder.WEIGHTS[BASE, BASE], axis=1)
            each = np.insert(found["other_log_pvalues"], 0, logs, axis=1)
            logs = np.asarray(ladder.join(each, weights))
        return logs, codes.astype(np.int8)

    def _statistic(self, target: TargetModel, found: np.ndarray) -> np.ndarray:
        chance = target.kernels[0].trace / target.freedom
        return np.clip(found["nhsic"] - chance * excess_trace(found["chance_trace"]), 0, 1)

    def score(self, chunk: Chunk, columns: np.ndarray) -> Scores:
        """The statistics alone, against a single target."""
        facts, (found,) = self._models[0].screen(chunk, columns, self._options)
        return Scores(self._statistic(self._models[0].targets[0], found)[:, None], facts["sigma"])

    def __call__(self, chunk: Chunk, columns: np.ndarray) -> Significance:
        results = []
        for model in self._models:
            facts, outcomes = model.screen(chunk, columns, self._options)
            for target, found in zip(model.targets, outcomes, strict=True):
                log_pvalue, null = self._join(target, chunk, columns, found)
                results.append(
                    Significance(
                        statistic=self._statistic(target, found),
                        log_pvalue=log_pvalue,
                        null=null,
                        sigma=facts["sigma"],
                        sign=significant_sign(found["trend_score"]),
                        n=facts["observed"],
                        correlation=found["correlation"],
                        deviation=found["deviation"],
                        skewness=found["skewness"],
                    )
                )
        return Significance._make(map(np.array, zip(*results, strict=True)))

    def run(self, source: Source, progress: bool = False) -> Significance:
        """Test every column where it lies, refusing invalid ones."""
        with progress_bar(progress, source.d, "feature") as advance:
            parts = source.map(self, np.arange(source.d), advance=advance)
        found = Significance._make(np.hstack(field) for field in zip(*parts, strict=True))
        source.refuse_any(np.isnan(found.statistic[0]))
        return found
