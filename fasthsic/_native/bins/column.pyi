# Only C functions, declared in column.pxd.
