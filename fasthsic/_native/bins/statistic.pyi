# Only C functions, declared in statistic.pxd.
