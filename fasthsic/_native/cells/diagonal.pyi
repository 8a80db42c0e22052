# Only C functions, declared in diagonal.pxd.
