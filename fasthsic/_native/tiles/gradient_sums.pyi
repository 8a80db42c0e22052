# Only C functions, declared in gradient_sums.pxd.
