# Only C functions, declared in sorting.pxd.
