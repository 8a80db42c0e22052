# Only a C class, declared in tally.pxd.
