# Only C functions, declared in points.pxd.
