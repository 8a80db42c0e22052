"""The accuracy of HSICRegressor and causal_direction, as the tables of docs/methods/learning.md."""

import argparse
import itertools
from pathlib import Path

import numpy as np
from sklearn.linear_model import LinearRegression

from fasthsic import causal_direction
from fasthsic.sklearn import HSICRegressor

RUNS = 20
NOISES = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "Laplace": lambda rng, n: rng.laplace(scale=0.5**0.5, size=n),
    "shifted exponential": lambda rng, n: rng.exponential(size=n) - 1,
    "uniform": lambda rng, n: rng.uniform(-(3**0.5), 3**0.5, n),
    "t, 2 degrees of freedom": lambda rng, n: rng.standard_t(2, n),
}
FUNCTIONS = {
    "x + x^3": lambda x: x + x**3,
    "x^2": np.square,
    "exp(x)": np.exp,
    "tanh(2x)": lambda x: np.tanh(2 * x),
    "x + sin(3x)": lambda x: x + np.sin(3 * x),
}


def print_table(header, rows):
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def fitted_lines(draw_inputs, noise):
    """For each run, the true slopes and the fits of HSIC and of least squares."""
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        X = draw_inputs(rng)
        slopes = rng.normal(size=X.shape[1])
        y = X @ slopes + NOISES[noise](rng, len(X))
        yield slopes, (HSICRegressor().fit(X, y), LinearRegression().fit(X, y))


def coefficients():
    """Mean distance from the true slopes, with 1,000 rows and five normal features."""

    def row(noise):
        runs = fitted_lines(lambda rng: rng.normal(size=(1000, 5)), noise)
        errors = [[np.linalg.norm(fit.coef_ - slopes) for fit in fits] for slopes, fits in runs]
        ours, squares = np.mean(errors, axis=0)
        return [noise, f"{ours:.3f}", f"{squares:.3f}", f"{ours / squares:.2f}"]

    print_table(["noise", "HSICRegressor", "least squares", "ratio"], map(row, NOISES))


def shift():
    """Squared error beyond the noise on ten normal features, after training on uniform ones."""
    sizes, shifted = (128, 512, 2048, 8192), np.random.default_rng(RUNS).normal(size=(10_000, 10))

    def cell(noise, n):
        runs = fitted_lines(lambda rng: rng.uniform(-1, 1, (n, 10)), noise)
        errors = [[fit.predict(shifted) - shifted @ b for fit in fits] for b, fits in runs]
        return "{:.4f} / {:.4f}".format(*np.square(errors).mean(axis=(0, 2)))

    rows = ([noise, *(cell(noise, n) for n in sizes)] for noise in list(NOISES)[:3])
    print_table(["noise", *(f"n = {n:,}" for n in sizes)], rows)


def verdict(cause, effect, rng):
    """Whether the answer is right, with the arguments in random order, and whether conclusive."""
    if rng.random() < 0.5:
        return (result := causal_direction(cause, effect)).cause == "x", result.conclusive
    return (result := causal_direction(effect, cause)).cause == "y", result.conclusive


def _spread(rng, x):
    slope, phase = rng.choice([-1, 1]) * rng.uniform(0.3, 0.6), rng.uniform(0, 7)
    shapes = np.exp(slope * x), 0.3 + np.abs(x - slope), 1.2 + np.sin(2 * x + phase)
    return (shape := shapes[rng.integers(3)]) / shape.mean()


# Each makes the effect from the cause, a signal of deviation 1, and noise.
MODELS = {
    "additive": lambda rng, x, signal, noise: signal + noise,
    "location-scale": lambda rng, x, signal, noise: signal + _spread(rng, x) * noise,
    "multiplicative": lambda rng, x, signal, noise: (signal - signal.min() + 0.3) * np.exp(noise),
    "multiplicative, through 0": lambda rng, x, signal, noise: signal * (1 + noise),
}


def simulated():
    """Pairs of 500 rows, with noise of 0.2 to 0.6 times the standard deviation of the signal."""
    causes, noises = ["Gaussian", "uniform", "Laplace"], list(NOISES)[:4]

    def share(rng, model, function):
        right = []
        for cause, noise, _ in itertools.product(causes, noises, range(2)):
            signal = function(x := NOISES[cause](rng, 500))
            noise = rng.uniform(0.2, 0.6) * NOISES[noise](rng, 500)
            right.append(verdict(x, model(rng, x, signal / signal.std(), noise), rng)[0])
        return np.mean(right)

    def row(name):
        rng = np.random.default_rng(0)
        shares = [share(rng, MODELS[name], function) for function in FUNCTIONS.values()]
        return [name, *(f"{share:.0%}" for share in [*shares, np.mean(shares)])]

    print_table(["noise", *(f"`{name}`" for name in FUNCTIONS), "all"], map(row, MODELS))


def tuebingen(folder):
    """Weighted accuracy on the pairs in the folder that have one column on each side."""
    rng, verdicts, weights = np.random.default_rng(0), [], []
    for number, *ends, weight in np.loadtxt(folder / "pairmeta.txt"):
        path = folder / f"pair{number:04.0f}.txt"
        if path.exists() and ends[0] == ends[1] and ends[2] == ends[3]:
            columns = np.loadtxt(path, usecols=(int(ends[0]) - 1, int(ends[2]) - 1))
            verdicts.append(verdict(*columns.T, rng))
            weights.append(weight)
    right, conclusive = np.transpose(verdicts)
    accuracy, shares = np.average(right, weights=weights), np.divide(weights, sum(weights))
    error = np.sqrt(accuracy * (1 - accuracy) * (shares @ shares))
    print(f"Right on {sum(right)} of {len(right)}; weighted {accuracy:.1%} +- {error:.1%}.")
    print(f"Right on {right[conclusive].sum()} of the {conclusive.sum()} conclusive ones.")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (coefficients, shift, simulated, tuebingen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", nargs="?", type=Path, help="the pairs, for tuebingen")
    options = parser.parse_args()
    if (options.study == "tuebingen") != (options.folder is not None):
        parser.error("tuebingen, and no other study, takes a folder")
    studies[options.study](*filter(None, [options.folder]))
