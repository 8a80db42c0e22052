# Only C functions, declared in grid_products.pxd.
