"""Users' arrays, frames, stored matrices and options, checked and made ready for the core."""
