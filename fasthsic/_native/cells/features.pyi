# Only C functions, declared in features.pxd.
