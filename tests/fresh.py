"""Running code in a fresh interpreter, where a hang or a crash fails one test and no more."""

import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(code, **environment):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def in_fresh_process(function, *arguments, **environment):
    """Call a function of a test module, and fail with its output if it does."""
    call = f"runpy.run_path({inspect.getfile(function)!r})[{function.__name__!r}](*{arguments!r})"
    process = run_python(f"import runpy; {call}", **environment)
    assert process.returncode == 0, process.stdout + process.stderr
