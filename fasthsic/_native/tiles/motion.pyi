# Only C functions, declared in motion.pxd.
