# Only C functions, declared in column_design.pxd.
