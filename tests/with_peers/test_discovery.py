"""The adapters, inside the real causal-learn and DoWhy."""

import pickle

import networkx
import numpy as np
import pandas as pd
import pytest
from causallearn.search.ConstraintBased.FCI import fci
from causallearn.search.ConstraintBased.PC import pc
from causallearn.utils.cit import CIT
from dowhy.gcm.falsify import falsify_graph
from hyppo.d_variate import dHsic

import fasthsic
from fasthsic.compat import dowhy_test, register_causallearn

EDGES = [(0, 2), (1, 2), (2, 3), (3, 4)]


@pytest.fixture(scope="module")
def data():
    register_causallearn()
    a, b, *noise = np.random.default_rng(0).normal(size=(5, 800))
    c = np.abs(a) + np.tanh(2 * b) + 0.3 * noise[0]
    d = np.sin(c) + c / 2 + 0.4 * noise[1]
    return np.column_stack([a, b, c, d, d**2 + 0.3 * noise[2]])


def test_pc_orients_a_nonlinear_graph(data):
    found = pc(data, 0.01, "fasthsic", show_progress=False)
    assert sorted(found.find_fully_directed()) == EDGES and found.G.get_num_edges() == 4


def test_fci_finds_the_skeleton(data):
    graph, _ = fci(data, "fasthsic", 0.01, show_progress=False)
    assert list(zip(*np.triu(graph.graph).nonzero(), strict=True)) == EDGES


def test_the_registered_test_is_the_public_one_and_pickles(data):
    test = pickle.loads(pickle.dumps(CIT(data, "fasthsic")))
    expected = fasthsic.conditional_hsic_test(data[:, 0], data[:, 4], data[:, 1:3])
    assert test(4, 0, [2, 1]) == expected.pvalue
    assert test(0, 3, [1, 2]) < 1 and test.tests.residuals.cache_info().hits == 1
    assert test(0, 1) == fasthsic.hsic_test(data[:, 0], data[:, 1]).pvalue


def test_rows_are_deleted_test_by_test(data):
    gappy = np.where(np.random.default_rng(1).random(data.shape) < 0.04, np.nan, data)
    for x, y, given in [(0, 4, []), (0, 4, [2]), (1, 3, [0, 2])]:
        rows = gappy[~np.isnan(gappy[:, [x, y, *given]]).any(axis=1)]
        expected = fasthsic.conditional_hsic_test(rows[:, x], rows[:, y], rows[:, given])
        assert CIT(gappy, "fasthsic")(x, y, given) == expected.pvalue
    assert sorted(pc(gappy, 0.01, "fasthsic", show_progress=False).find_fully_directed()) == EDGES


def test_categorical_columns_and_text(data):
    coded = np.column_stack([data[:, :2], np.floor(data[:, 2] * 3) % 7])
    expected = fasthsic.conditional_hsic_test(coded[:, 0], pd.Categorical(coded[:, 2]), coded[:, 1])
    for categorical in ([2], [-1], [False, False, True]):
        assert CIT(coded, "fasthsic", categorical=categorical)(0, 2, [1]) == expected.pvalue
    assert CIT(coded, "fasthsic")(0, 2, [1]) != expected.pvalue
    text = coded.astype(object)
    text[:, 2] = [f"site {code}" for code in coded[:, 2]]
    assert CIT(text, "fasthsic")(0, 2, [1]) == expected.pvalue
    text[5, 0] = "?"
    with pytest.raises(ValueError, match="mixed with text in column 0 of data"):
        CIT(text, "fasthsic")


def test_bad_options_are_refused(data):
    with pytest.raises(TypeError, match="categorical and cache_path; got kernelX"):
        pc(data, indep_test="fasthsic", kernelX="Gaussian")
    with pytest.raises(ValueError, match="index 5, but data has 5 columns"):
        fci(data, "fasthsic", categorical=[5])
    with pytest.raises(ValueError, match="data has infinity at row 0, column 3"):
        pc(data + [0, 0, 0, np.inf, 0], indep_test="fasthsic")  # noqa: RUF005


def test_a_cache_file_serves_only_the_same_test_of_the_same_data(data, tmp_path):
    def write(name):
        test = CIT(data, name, cache_path=str(tmp_path / f"{name}.json"))
        pvalue, test.last_time_cache_saved = test(0, 3, [2]), 0
        test.save_to_local_cache()
        return test.cache_path, pvalue

    with pytest.raises(ValueError, match="holds the test 'fisherz'"):
        CIT(data, "fasthsic", cache_path=write("fisherz")[0])
    path, pvalue = write("fasthsic")
    again = CIT(data, "fasthsic", cache_path=path)
    assert again(0, 3, [2]) == pvalue and not again.tests.residuals.cache_info().misses
    changed = data.copy()
    changed[400, 2] = 0
    for values, categorical in [(changed, None), (data, [4])]:
        with pytest.raises(ValueError, match="for other data or options"):
            CIT(values, "fasthsic", cache_path=path, categorical=categorical)


def test_without_evidence_the_edge_is_kept(data):
    rows = np.column_stack([data[:100, :2], np.arange(100)])
    with pytest.warns(UserWarning, match="edge is kept .* 100 different labels"):
        assert CIT(rows, "fasthsic", categorical=[2])(0, 1, [2]) == 0
    rows[:50, 0] = rows[50:, 1] = np.nan
    with pytest.warns(UserWarning, match="edge is kept .* only 0 rows"):
        found = pc(rows, 0.01, "fasthsic", show_progress=False)
    assert found.G.graph[0, 1] and found.G.get_num_edges() == 1


def test_falsify_graph_with_labels_and_booleans(data):
    frame = pd.DataFrame(data, columns=list("abcde"))
    frame["f"] = np.where(frame.e > 0.5, "high", "low")
    frame["g"] = (frame.f == "high") ^ (np.random.default_rng(1).random(len(frame)) < 0.2)

    def violations(edges):
        result = falsify_graph(
            networkx.DiGraph([tuple(edge) for edge in edges.split()]),
            frame,
            independence_test=dowhy_test,
            conditional_independence_test=dowhy_test,
            significance_ci=0.001,
            n_permutations=5,
            show_progress_bar=False,
            n_jobs=1,
        )
        summary = next(v for key, v in result.summary.items() if "LMC" in key.name)
        return next(v for key, v in summary.items() if key.name == "GIVEN_VIOLATIONS")

    assert violations("ac bc cd de ef fg") == 0
    assert violations("ad bd dc ce eg gf") > 0


def test_the_joint_statistic_is_hyppo_s(data):
    variables = [(data[:100, [k]] - data[:100, k].mean()) / data[:100, k].std() for k in range(3)]
    result = fasthsic.joint_hsic_test(*variables)
    grams = [
        np.exp(-(((v - v.T) / s) ** 2) / 2) for v, s in zip(variables, result.sigmas, strict=True)
    ]
    assert result.statistic == pytest.approx(dHsic(compute_kernel=None).statistic(*grams), 1e-9)
