"""Pictures of results and of data. Each draws on `ax`, or on a new figure, and returns the axes."""

from fasthsic._stored import publish
from fasthsic.plot._dependence import dependence
from fasthsic.plot._null import null_distribution
from fasthsic.plot._screen import manhattan, qq, volcano
from fasthsic.plot._selection import path, redundancy, relevance, selection

__all__ = [
    "dependence",
    "manhattan",
    "null_distribution",
    "path",
    "qq",
    "redundancy",
    "relevance",
    "selection",
    "volcano",
]

publish(__name__)
