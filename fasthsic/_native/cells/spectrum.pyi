# Only C functions, declared in spectrum.pxd.
