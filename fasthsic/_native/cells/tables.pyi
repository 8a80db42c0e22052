# Only C functions, declared in column_tables.pxd.
