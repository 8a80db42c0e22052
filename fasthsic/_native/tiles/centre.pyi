# Only C functions, declared in centre.pxd.
