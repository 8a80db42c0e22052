# Only C functions, declared in moments.pxd.
