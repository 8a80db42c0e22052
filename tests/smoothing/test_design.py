"""The regression behind the conditional test, against whole matrices."""

import numpy as np
import pytest

from fasthsic._native.smoothing import ridge, sorted_scans
from fasthsic._native.smoothing.designs import Basis, Design
from fasthsic._smoothing.pilot import gaussian_factor


def gaussian(left, right):
    return np.exp(-np.square(left[:, :, None] - right[:, None]).sum(axis=0) / 2)


@pytest.mark.parametrize("classes", [0, 5])
@pytest.mark.parametrize("n", [11, 128, 3001])
def test_design(n, classes):
    rng = np.random.default_rng(0)
    points, linear, curved, targets = (rng.normal(size=(k, n)) for k in (3, 2, 2, 4))
    design = Design(points, points[:, :9].T.copy(), linear, curved, 7)
    bumps = np.exp(-(((curved[:, None] - np.arange(-3, 4)[:, None]) / 1.4) ** 2)).reshape(14, n)
    B = np.vstack([np.ones(n), linear, gaussian(points[:, :9], points), bumps])
    if classes:
        codes = np.arange(n) % classes
        design.centre_classes(codes, np.bincount(codes))
        B -= np.array([B[:, codes == code].mean(axis=1) for code in range(classes)])[codes].T
    np.testing.assert_allclose(design.matrix(), B, atol=1e-13)
    cross, gram = design.products(targets, True)
    np.testing.assert_allclose(cross, targets @ B.T, atol=1e-10)
    np.testing.assert_allclose(gram, np.triu(B @ B.T), atol=1e-9)
    lower = np.asfortranarray(np.tril(rng.normal(size=gram.shape)))
    expected = np.vstack([cross @ B, np.square(lower @ B).sum(axis=0)])
    np.testing.assert_allclose(design.predict(cross, lower), expected, 1e-10, 1e-9)


def test_basis_and_factor():
    points = np.random.default_rng(0).uniform(-1, 1, (2, 200))
    basis = Basis(points, np.arange(200), 20, 0.0)
    landmarks = basis.landmarks.T
    np.testing.assert_allclose(basis.block, gaussian(landmarks, landmarks), atol=2e-6)
    np.testing.assert_allclose(basis.lower @ basis.lower.T, basis.block, atol=1e-13)
    assert basis.log_determinant == pytest.approx(np.linalg.slogdet(basis.block)[1])
    factor = gaussian_factor(points, 100)
    assert len(factor) < 25
    np.testing.assert_allclose(factor.T @ factor, gaussian(points, points), atol=1e-3)


def test_the_ridge_maximises_the_gaussian_process_likelihood():
    rng = np.random.default_rng(0)
    B, ridges = rng.normal(size=(8, 60)), 10.0 ** np.arange(3, -4, -1)
    targets = rng.normal(size=(2, 8)) * [[0.2], [5]] @ B + rng.normal(size=(2, 60))
    coefficients, (chosen, costs, _) = ridge.tune(
        B @ B.T, np.eye(8), targets @ B.T, targets, ridges
    )
    covariances = [np.eye(60) + B.T @ B / value for value in ridges]
    for t, solution, best, cost in zip(targets, coefficients, chosen, costs, strict=True):
        dense = [
            60 * np.log(t @ np.linalg.solve(C, t)) + np.linalg.slogdet(C)[1] for C in covariances
        ]
        assert (best, cost) == (ridges[np.argmin(dense)], pytest.approx(min(dense)))
        np.testing.assert_allclose(solution, np.linalg.solve(B @ B.T + best * np.eye(8), B @ t))


def test_the_sharpest_jump_is_found():
    position, noise = np.random.default_rng(0).normal(size=(2, 500))
    residual = np.sign(position - 0.7) * np.exp(-np.abs(position - 0.7)) + 0.2 * noise
    score, place = sorted_scans.sharpest_jump(residual, position, position.argsort())
    assert score > 8 and place == pytest.approx(0.7, abs=0.02)
    assert sorted_scans.sharpest_jump(noise, position, position.argsort())[0] < 4
