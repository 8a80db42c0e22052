import numpy as np
import pytest

from fasthsic._native.smoothing.nets import BATCH, WIDTH, trained_outputs
from fasthsic._smoothing import nets


def dense_net(weights, rows, rectifiers):
    matrices = np.split(
        weights.reshape(-1, WIDTH), rows.shape[1] + WIDTH * np.arange(len(rectifiers))
    )
    for matrix, rectifies in zip(matrices, rectifiers, strict=False):
        step = (a := rows @ matrix) / np.sqrt(1 + a * a)
        rows = np.where(rectifies, a * (1 + step) / 2, step)
        rows[:, 0] = 1
    return rows @ matrices[-1][0]


@pytest.mark.parametrize(("inputs", "layers"), [(8, 1), (8, 3), (24, 2)])
def test_a_first_step_moves_each_weight_against_its_slope(inputs, layers):
    rng = np.random.default_rng(inputs + layers)
    rows, target = rng.normal(size=(BATCH, inputs)), rng.normal(size=BATCH)
    rectifiers = rng.random((layers, WIDTH)) < 0.5
    weights = 0.3 * rng.normal(size=WIDTH * (inputs + WIDTH * (layers - 1) + 1))

    def native(rate):
        arrays = np.tile(rows, (2, 1)), [np.tile(target, 2)], weights, rectifiers, [rate], [0]
        return trained_outputs(*(np.array(array, np.float32) for array in arrays))[0]

    def loss(moved):
        return np.square(dense_net(moved, rows, rectifiers) - target).sum()

    np.testing.assert_allclose(native(0), dense_net(weights, rows, rectifiers), atol=1e-5)
    moves = 1e-6 * np.eye(len(weights))
    signs = np.sign([loss(weights + move) - loss(weights - move) for move in moves])
    *hidden, _ = np.split(weights.reshape(-1, WIDTH), inputs + WIDTH * np.arange(layers))
    growths = [np.tile(1 + 0.2 * np.linalg.norm(m[1:], axis=0), len(m)) for m in hidden]
    moved = weights - 0.01 * signs * np.concatenate([*growths, np.ones(WIDTH)])
    np.testing.assert_allclose(native(0.01), dense_net(moved, rows, rectifiers), atol=1e-3)


@pytest.mark.parametrize(("n", "count"), [(30, 2), (333, 7), (333, 8)])
def test_each_target_has_its_own_net(n, count):
    inputs = np.random.default_rng(0).normal(size=(count, n))
    targets = np.sign([inputs[0] + inputs[-1], inputs[0] - inputs[-1]])
    fitted = nets.Nets(inputs, np.arange(n), targets).outputs(nets.FULL)
    assert np.square(fitted - targets).mean() < 0.01
    alone = nets.Nets(inputs, np.arange(n), targets[1:]).outputs(nets.FULL)
    np.testing.assert_array_equal(alone[0], fitted[1])


def test_a_brief_net_fits_little_of_pure_noise():
    noise, *inputs = np.random.default_rng(0).normal(size=(6, 400))
    fitted = nets.Nets(np.array(inputs), np.arange(400), noise[None]).outputs(nets.BRIEF)
    assert np.square(noise - fitted).mean() > 0.85 * noise.var()
