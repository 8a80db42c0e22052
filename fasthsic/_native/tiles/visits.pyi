# Only C functions, declared in visits.pxd.
