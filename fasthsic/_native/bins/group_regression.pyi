# Only C functions, declared in group_regression.pxd.
