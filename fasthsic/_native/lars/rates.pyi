# Only C functions, declared in rates.pxd.
