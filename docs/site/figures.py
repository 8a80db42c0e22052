"""Run the examples of the pages in a folder, and save each figure where its page looks for it.

A picture in `figures/` is what the last block of code before it draws.
"""

import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from examples import page_blocks, run_blocks

PICTURE = re.compile(r"!\[[^]]*\]\(([./\w]*figures/[-\w]+\.png)\)")

matplotlib.rcParams.update(
    {
        "figure.figsize": (6, 3.4),
        "figure.constrained_layout.use": True,
        "savefig.dpi": 100,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)
folder = Path(sys.argv[1]).resolve()
(folder / "docs/figures").mkdir()
for path in sorted(folder.rglob("*.md")):
    page, figures = path.read_text("utf-8"), {}
    for picture in PICTURE.finditer(page):
        blocks = [text for text, suite in page_blocks(page[: picture.start()]) if suite is None]
        figures[blocks[-1]] = path.parent / picture[1]
    if figures:
        with tempfile.TemporaryDirectory() as scratch:
            run_blocks(path.name, blocks, scratch, figures)
