"""The methods layer: measures, independence tests, selection and regression."""
