"""Where a warning belongs."""

import inspect


def outside_level() -> int:
    """The `stacklevel`, for the function that calls this, of the first frame outside fasthsic."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fasthsic":
        frame, level = frame.f_back, level + 1
    return level
