# Only C functions, declared in sums.pxd.
