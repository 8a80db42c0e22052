"""The kernel layer: input checking, bandwidths, the choice of tiles or factors, and threads."""
