# Only C functions, declared in strata.pxd.
