# Only C functions, declared in tables.pxd.
