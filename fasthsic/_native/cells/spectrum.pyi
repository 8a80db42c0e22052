# Only C functions, declared in column_spectrum.pxd.
