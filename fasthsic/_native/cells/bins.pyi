# Only C functions, declared in bins.pxd.
