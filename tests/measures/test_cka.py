import tracemalloc

import dense
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import DRAWS, draw
from threadpoolctl import threadpool_limits

from fasthsic import cka, hsic, nhsic
from fasthsic._gram import routes
from fasthsic._methods.measures import cka as cka_module

KERNELS = ["linear", "gaussian"]


def network(n, widths, kind="normal", dtype=float):
    """The layers of a random network."""
    layers, rng = [draw(kind, n, widths[0])], np.random.default_rng(1)
    for width in widths[1:]:
        before = layers[-1] - np.median(layers[-1], axis=0)
        weights = rng.normal(size=(before.shape[1], width)) / np.sqrt(before.shape[1])
        layers.append(np.abs(before @ weights + rng.normal(size=(n, width)) / 2))
    return [layer.astype(dtype) for layer in layers]


def by_definition(layers, kernel, unbiased=True):
    centre = dense.u_centre if unbiased else dense.centre
    matrices = np.array([centre(dense.wide_gram(layer, kernel)).ravel() for layer in layers])
    matrices /= np.linalg.norm(matrices, axis=1, keepdims=True)
    return matrices @ matrices.T


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize(
    ("n", "widths"), [(30, [3, 50, 300]), (400, [5, 1, 41]), (390, [300, 257, 9]), (400, [1, 1])]
)
def test_matches_the_definition(kernel, unbiased, n, widths):
    layers = network(n, widths)
    expected, options = by_definition(layers, kernel, unbiased), {"kernel": kernel}
    options["unbiased"] = unbiased
    assert_close(cka(layers, **options), expected)
    assert_close(cka(layers[:1], layers, **options), expected[:1])
    assert_close(cka(layers[1:], layers[0], **options), expected[1:, :1])
    pair = cka(*layers[:2], **options)
    assert type(pair) is float
    assert_close(pair, expected[0, 1])
    assert_close(pair, nhsic(*layers[:2], kernel_x=kernel, kernel_y=kernel, unbiased=unbiased))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(5, 300),
    st.lists(st.sampled_from([1, 7, 40, 41, 129, 256, 257]), min_size=2, max_size=3),
    st.sampled_from([routes.Route.TILES, routes.Route.COLUMNS]),
    st.sampled_from([np.float32, np.float64]),
)
def test_any_shape_on_either_linear_route(n, widths, route, dtype):
    layers = network(n, widths, dtype=dtype)
    with routes.forced(route):
        found = cka(layers)
    assert_close(found, by_definition(layers, "linear"), 1e-6 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize("n", [32_768, 32_769])  # the most rows that one task takes
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_columns(n, dtype):
    layers = network(n, [42, 3], dtype=dtype)
    X, Y = (layer - layer.mean(axis=0, dtype=float) for layer in layers)
    xy, xx, yy = (np.linalg.norm(a.T @ b) for a, b in ((X, Y), (X, X), (Y, Y)))
    assert_close(cka(*layers, unbiased=False), xy**2 / xx / yy, 1e-7)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_awkward_data(kind, kernel):
    layers = network(200, [45, 6], kind)
    assert_close(cka(layers, kernel=kernel), by_definition(layers, kernel), 1e-8)


def in_batches(layers, ends, kernel="linear", unbiased=True):
    total = 0
    for start, stop in zip([0, *ends], ends, strict=False):
        grams = [dense.wide_gram(layer[start:stop], kernel) for layer in layers]
        sums = np.array([[dense.hsic(K, L, unbiased) for L in grams] for K in grams])
        total += (stop - start) * sums
    return total / np.sqrt(np.outer(total.diagonal(), total.diagonal()))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("size", "ends"),
    [
        (50, [50, 103]),
        (33, [33, 66, 99, 103]),
        (103, [103]),
        (999, [103]),
        (384, [384, 768, 800]),
        (385, [385, 770, 800]),
    ],
)
def test_batches_are_averaged_before_they_are_normalised(kernel, size, ends):
    layers = network(ends[-1], [8, 60, 5])
    expected = in_batches(layers, ends, kernel)
    assert_close(cka(layers, kernel=kernel, batch_size=size), expected)
    assert_close(cka(layers[:2], layers[2], kernel=kernel, batch_size=size), expected[:2, 2:])


@pytest.mark.parametrize("drift", [0, 2, 1e3])
@pytest.mark.parametrize("unbiased", [False, True])
def test_batches_that_lie_apart_or_come_in_several_goes(drift, unbiased, monkeypatch):
    monkeypatch.setattr(cka_module, "VALUES_AT_ONCE", 7000)  # three batches
    X, Y = network(200, [50, 60], dtype=np.float32)
    X += np.float32(drift) * (np.arange(200) // 20 % 2)[:, None]
    expected = in_batches([X, Y], range(20, 201, 20), unbiased=unbiased)
    assert_close(cka([X, Y], batch_size=20, unbiased=unbiased), expected, 1e-6)


@pytest.mark.parametrize("scale", [1e-250, 1e-30, 1e30, 1e250])
def test_units_do_not_matter_even_to_batches_of_other_sizes(scale):
    X, Y = network(90, [50, 4])
    X[:30], X[60:] = 0, 7 * X[60:]
    for kernel in KERNELS:
        expected = cka(X, Y, kernel=kernel, batch_size=30)
        assert_close(cka(X * scale, Y / scale, kernel=kernel, batch_size=30), expected)


def test_every_form_of_layers_gives_the_same():
    X, Y = ((4 * layer).round() for layer in network(60, [48, 5]))
    images, expected = X.reshape(60, 3, 4, 4), cka(X, Y)
    channels_last = np.ascontiguousarray(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    forms = [images, channels_last, np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X.tolist()]
    forms += [images.astype(dtype) for dtype in ("f2", "f4", ">f4", ">f8", "i1", "i4", "i8", "g")]
    for form in [*forms, pd.DataFrame(X), images[:, ::-1], X.astype(np.int64) + 2**60]:
        assert_close(cka(form, Y), expected, 1e-6)
    assert_close(cka({"a": X, 2: Y}, (Y, pd.DataFrame(X))), [[expected, 1], [1, expected]])
    assert cka(X) == 1 and cka([X]).shape == (1, 1)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n", [20, 400])
def test_a_constant_layer_is_like_nothing(kernel, n):
    X = draw("normal", n, 50)
    constants = [np.full((n, d), 0.1, dtype) for d in (1, 50) for dtype in ("f4", "f8")]
    assert_close(cka([X, *constants], kernel=kernel), np.diag([1, 0, 0, 0, 0]), 0)
    assert cka(X[:, 0], constants[0], kernel=kernel) == 0


def test_unrelated_wide_layers_score_high_only_if_biased():
    X, Y = (draw("normal", 50, 2000, seed) for seed in (0, 1))
    assert abs(cka(X, Y)) < 0.1 and cka(X, Y, unbiased=False) > 0.95


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n", "d"), [(100, 3000), (700, 60), (520, 700)])
def test_same_bits_at_any_thread_count(kernel, n, d):
    layers, results = network(n, [60, d, 41], dtype=np.float32), set()
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.add(cka(layers, kernel=kernel).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("kernel", "shape"),
    [("linear", (9000, 200)), ("linear", (450, 4000)), ("gaussian", (900, 2000))],
)
def test_memory_stays_under_a_float64_copy(kernel, shape, dtype):
    X = np.random.default_rng(0).random(shape, np.float32).astype(dtype)
    with threadpool_limits(1):
        tracemalloc.start()
        cka(X, kernel=kernel)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 0.85 * 8 * X.size


@pytest.mark.parametrize("unbiased", [False, True])
def test_hsic_of_linear_kernels_takes_their_columns(unbiased):
    X, Y = network(300, [20, 3])
    expected = dense.hsic(dense.gram(X, kernel="linear"), dense.gram(Y, kernel="linear"), unbiased)
    for route in (routes.Route.COLUMNS, routes.Route.FACTORS, routes.Route.TILES):
        with routes.forced(route):
            found = hsic(X + 1e3, Y, kernel_x="linear", kernel_y="linear", unbiased=unbiased)
        assert found == pytest.approx(expected, rel=1e-9)


def test_bad_input_is_named():
    X = draw("normal", 12, 6).astype(np.float32)
    broken = np.where(np.arange(72).reshape(12, 6) == 59, np.nan, X).reshape(12, 2, 3)
    cases = [
        (ValueError, r"B\['last'\] has NaN .* row 9, column 5", (X, {"last": broken}), {}),
        (ValueError, r"A has NaN .* row 9", (broken, X), {"batch_size": 4, "kernel": "gaussian"}),
        (ValueError, r"A\[1\] has infinity", ([X, X * np.float32("inf")],), {}),
        (ValueError, r"A\[0\] has 12, B has 11", ([X, X], X[1:]), {}),
        (ValueError, "A needs at least 4 rows", (X[:3],), {}),
        (ValueError, "B has no layers", (X, []), {}),
        (ValueError, "B has no columns", (X, np.empty((12, 3, 0))), {}),
        (ValueError, "A must be 1-D or 2-D", (3.0, X), {}),
        (TypeError, "B must hold numbers", (X, list("ab") * 6), {}),
        (TypeError, "A holds complex", (X * 1j,), {}),
        (ValueError, "kernel must be one of", (X,), {"kernel": "rbf"}),
        (ValueError, "batch_size must be at least 4", (X,), {"batch_size": 3}),
        (TypeError, "unbiased must be True or False", (X,), {"unbiased": "yes"}),
    ]
    for error, message, arguments, options in cases:
        with pytest.raises(error, match=message):
            cka(*arguments, **options)
