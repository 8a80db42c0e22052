"""scikit-learn estimators, and a score function."""

from fasthsic._stored import publish
from fasthsic._system.extras import require

require("sklearn", "sklearn")

from fasthsic.sklearn._regressor import HSICRegressor  # noqa: E402
from fasthsic.sklearn._selector import HSICLassoSelector, HSICSelector, hsic_scores  # noqa: E402

__all__ = ["HSICLassoSelector", "HSICRegressor", "HSICSelector", "hsic_scores"]

publish(__name__)
