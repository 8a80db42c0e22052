"""Many columns against a target: HSIC Lasso, and the screen that tests each of them."""
