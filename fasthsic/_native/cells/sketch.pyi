# Only C functions, declared in sketch.pxd.
