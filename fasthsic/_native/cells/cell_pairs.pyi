# Only C functions, declared in cell_pairs.pxd.
