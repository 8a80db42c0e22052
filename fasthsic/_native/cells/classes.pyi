# Only C functions, declared in classes.pxd.
