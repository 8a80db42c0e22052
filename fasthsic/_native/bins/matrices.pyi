# Only C functions, declared in matrices.pxd.
