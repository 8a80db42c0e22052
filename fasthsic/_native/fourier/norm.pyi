# Only C functions, declared in norm.pxd.
