# Only C functions, declared in shape.pxd.
