"""Print requirements from pyproject.toml, by group: build, run or an extra's name."""

import sys
import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
GROUPS = config["project"]["optional-dependencies"] | {
    "build": config["build-system"]["requires"],
    "run": config["project"]["dependencies"],
}


def requirements(groups):
    for group in groups:
        for line in GROUPS[group]:
            if line.startswith("fasthsic["):
                yield from requirements(line.removeprefix("fasthsic[").rstrip("]").split(","))
            else:
                yield line


print(*requirements(sys.argv[1:]), sep="\n")
