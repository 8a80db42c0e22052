"""scikit-survival's records, and its Cox model after a selector."""

import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sksurv.datasets import load_flchain
from sksurv.linear_model import CoxPHSurvivalAnalysis

from fasthsic import hsic_screen
from fasthsic.sklearn import HSICSelector


@pytest.fixture(scope="module")
def flchain():
    X, y = load_flchain()
    return X[["sample.yr", "age", "kappa", "lambda", "sex"]].assign(sex=X["sex"] == "M"), y


def test_the_year_of_the_sample_sets_the_follow_up_and_not_the_hazard(flchain):
    screen = hsic_screen(*flchain)
    assert screen.names[screen.log_pvalue.argmin()] == "age"
    assert screen.log_pvalue[0] > screen.log_pvalue[1:4].max()


def test_a_pipeline_with_coxs_model(flchain):
    X, y = flchain[0].astype(float), flchain[1]
    model = make_pipeline(HSICSelector(), CoxPHSurvivalAnalysis())
    assert cross_val_score(model, X, y, cv=KFold(3, shuffle=True, random_state=0)).mean() > 0.78
