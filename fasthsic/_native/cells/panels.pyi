# Only C functions, declared in panels.pxd.
