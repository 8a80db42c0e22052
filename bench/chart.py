"""Draw docs/images/speed.png from the first table of docs/performance.md. Needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = [
    "hsic, n = 5,000",
    "hsic, n = 2,000",
    "hsic, n = 100, ",
    "hsic_test, n = 5,000",
    "999 permutations",
    "hsic_screen",
    "hsic_lasso, 50 of 10,000, ",
    "hsic_lasso, 50 features",
    "hsic_loss, n = 4,096",
    "conditional_hsic_test, n = 2,000",
]

table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
jobs = [dict(zip(header, row, strict=True)) for row in rows]
jobs = [job for prefix in SHOWN for job in jobs if job["job"].startswith(prefix)]

figure = Figure(figsize=(9, 0.28 * len(jobs) + 0.8), layout="constrained")
ax = figure.subplots()
ratios = [float(job["ratio"].removesuffix("x").replace(",", "")) for job in jobs]
bars = ax.barh(range(len(jobs)), [ratio - 1 for ratio in ratios], left=1)
peers = (job["fastest peer"].rsplit(" ", 2)[0] for job in jobs)
labels = [f"{job['ratio']} {peer}" for job, peer in zip(jobs, peers, strict=True)]
ax.bar_label(bars, labels, padding=3, fontsize=8)
ax.set_yticks(range(len(jobs)), [job["job"] for job in jobs], fontsize=9)
ax.set(xscale="log", xlim=(1, 50_000), ylim=(len(jobs) - 0.4, -0.6))
ax.set_xlabel("times as fast as the peer")
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images" / "speed.png", dpi=100)
