# Only C functions, declared in gaps.pxd.
