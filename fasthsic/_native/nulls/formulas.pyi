# Only C functions, declared in formulas.pxd.
