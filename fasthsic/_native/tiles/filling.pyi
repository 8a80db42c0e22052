# Only C functions, declared in filling.pxd.
