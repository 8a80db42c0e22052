"""Draw docs/images/speed.png from the first table of docs/methods/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

page = (DOCS / "methods/performance.md").read_text("utf-8")
table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
jobs, _, peers, ratios = zip(*rows, strict=True)

figure = Figure(figsize=(9, 0.26 * len(jobs) + 0.8), layout="constrained")
ax = figure.subplots()
values = [float(ratio.removesuffix("x").replace(",", "")) for ratio in ratios]
ax.barh(range(len(jobs)), [value - 1 for value in values], left=1)
for row, (value, ratio, peer) in enumerate(zip(values, ratios, peers, strict=True)):
    label = f"{ratio} {peer.rsplit(',', 1)[0].removesuffix(' *')}"
    ax.text(1.1 * max(value, 1), row, label, va="center", fontsize=8)
ax.axvline(1, color="black", linewidth=0.8)
ax.set_yticks(range(len(jobs)), [job.replace("`", "") for job in jobs], fontsize=9)
ax.set(xscale="log", xlim=(0.05, 10_000), ylim=(len(jobs) - 0.4, -0.6))
ax.set_xlabel("times as fast as the peer")
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images" / "speed.png", dpi=100)
