# Only C functions, declared in fit.pxd.
