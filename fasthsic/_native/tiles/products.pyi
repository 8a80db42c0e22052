# Only C functions, declared in products.pxd.
