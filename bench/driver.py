"""Time fasthsic beside its peers in this environment, and print a Markdown table."""

import argparse
import contextlib
import importlib
import importlib.metadata
import io
import math
import multiprocessing
import os
import pkgutil
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Job, best_seconds, flops_per_second, peak_bytes, silenced
from threadpoolctl import threadpool_limits

import fasthsic

COLUMNS = [
    "job",
    "fasthsic",
    "fastest peer",
    "ratio",
    "target",
    "other peers",
    "arithmetic bound",
    "gain over one thread",
    "peak memory",
]


def all_jobs() -> list[Job]:
    areas = pkgutil.iter_modules([str(Path(__file__).parent / "jobs")], prefix="jobs.")
    modules = [importlib.import_module(area.name) for area in areas]
    return [job for module in modules for job in getattr(module, "JOBS", [])]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1e3 * seconds)} ms"


def peak_of(name: str) -> float:
    (job,) = (job for job in all_jobs() if job.name == name)
    return peak_bytes(job.ours, job.data())


def peer_cells(job: Job, data: tuple, ours: float) -> dict[str, str]:
    times, failures = {}, []
    for peer in job.peers:
        try:
            with silenced():
                call = peer.load(data)
            times[peer.name] = best_seconds(call, data)
        except Exception as error:  # peers break on some inputs, which is a result too
            print(f"  {peer.name}: {error!r}", file=sys.stderr)
            failures.append(f"{peer.name} raised {type(error).__name__}")
    if not times:
        return {"other peers": ", ".join(failures)}
    fastest, *others = sorted(times, key=times.get)
    ratio = times[fastest] / ours
    slower = [f"{name} {duration(times[name])} ({figure(times[name] / ours)}x)" for name in others]
    cells = {
        "fastest peer": f"{fastest} {duration(times[fastest])}",
        "ratio": f"{figure(ratio)}x",
        "other peers": ", ".join(slower + failures),
    }
    if job.target:
        cells["target"] = f"{job.target:,g}x" + (", missed" if ratio < job.target else "")
    return cells


def measure(job: Job, rate: float, with_peers: bool) -> dict[str, str]:
    data = job.data()
    ours = best_seconds(job.ours, data)
    cells = {"job": job.name, "fasthsic": duration(ours)}
    if job.flops:
        cells["arithmetic bound"] = duration(job.flops / rate)
    if job.threads:
        with threadpool_limits(1):
            cells["gain over one thread"] = f"{best_seconds(job.ours, data) / ours:.2f}x"
    if job.memory:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_of, job.name).result()
        cells["peak memory"] = "" if math.isnan(peak) else f"{peak / 1e6:,.0f} MB"
    return cells | peer_cells(job, data, ours) if with_peers else cells


def table(rows: list[dict[str, str]]) -> str:
    columns = [column for column in COLUMNS if any(row.get(column) for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def conditions(jobs: list[Job], rate: float) -> str:
    cpu = platform.machine()
    with contextlib.suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    with contextlib.redirect_stdout(io.StringIO()) as config:
        fasthsic.show_config()
    modules = {"numpy", "scipy"} | {peer.module.split(".")[0] for j in jobs for peer in j.peers}
    owners = importlib.metadata.packages_distributions()
    packages = {owners[module][0] for module in modules & set(owners) & set(sys.modules)}
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in sorted(packages))
    return (
        f"{cpu}, {os.cpu_count()} cores, {rate / 1e9:.0f} GFLOP/s in float64 matrix products.\n"
        f"fasthsic {fasthsic.__version__} ({'; '.join(config.getvalue().splitlines())}).\n"
        f"Python {platform.python_version()}, {versions}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument("--group", help="run this group of jobs instead of the default ones")
    parser.add_argument("--no-peers", action="store_true", help="time fasthsic alone")
    parser.add_argument("--list", action="store_true", help="print the jobs' names and stop")
    options = parser.parse_args()
    jobs = [
        j for j in all_jobs() if j.group == options.group and re.search(options.pattern, j.name)
    ]
    if not jobs:
        parser.error("no job matches")
    if options.list:
        print(*(job.name for job in jobs), sep="\n")
        return
    rate = flops_per_second()
    rows = []
    for job in jobs:
        rows.append(measure(job, rate, not options.no_peers))
        print(*filter(None, rows[-1].values()), sep="; ", file=sys.stderr, flush=True)
    print(f"\n{table(rows)}\n\n{conditions(jobs, rate)}")


if __name__ == "__main__":
    main()
