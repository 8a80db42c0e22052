# Only C functions, declared in column_scale.pxd.
