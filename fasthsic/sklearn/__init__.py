"""scikit-learn estimators."""

from fasthsic._kernels.extras import require

require("sklearn", "sklearn")

from fasthsic.sklearn._regressor import HSICRegressor  # noqa: E402

__all__ = ["HSICRegressor"]
