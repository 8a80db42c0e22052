"""Build the native core: each Cython module is translated once and compiled once per SIMD level.

FASTHSIC_BUILD_LEVELS (comma-separated) limits the levels, FASTHSIC_OPENMP=0 builds serially, and
FASTHSIC_BOUNDSCHECK=1 turns Cython's index checks on.
"""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

NATIVE = Path("fasthsic/_native")
PACKAGE = "fasthsic._native"
BOUNDSCHECK = os.environ.get("FASTHSIC_BOUNDSCHECK") == "1"
GENERATED = Path("build/cython-checked" if BOUNDSCHECK else "build/cython")
# No -ffast-math: linking with it switches denormals off for the whole process.
FLAGS = ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
LEVELS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    LEVELS["avx2"] = ["-mavx2", "-mfma"]
    LEVELS["avx512"] = ["-mavx2", "-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
if chosen := os.environ.get("FASTHSIC_BUILD_LEVELS"):
    LEVELS = {level: LEVELS[level] for level in chosen.split(",")}
# The same at every level: the thread pool with CPU detection, and Cython's memoryview code.
COMMON = {"runtime", "_cyutility"}


def extensions():
    translated = cythonize(
        [Extension(f"{PACKAGE}.{path.stem}", [str(path)]) for path in sorted(NATIVE.glob("*.pyx"))]
        + [Extension(f"{PACKAGE}._cyutility", [str(GENERATED / "_cyutility.c")])],
        build_dir=str(GENERATED),
        shared_utility_qualified_name=f"{PACKAGE}._cyutility",
        compiler_directives={
            "language_level": 3,
            "boundscheck": BOUNDSCHECK,
            "initializedcheck": BOUNDSCHECK,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    )
    for module in translated:
        stem, source = module.name.rpartition(".")[2], Path(module.sources[0])
        for level, flags in ({"": []} if stem in COMMON else LEVELS).items():
            # Object files are named after their sources, so each level needs a file of its own.
            alias = GENERATED / "levels" / level / source.name
            if not alias.exists():
                alias.parent.mkdir(parents=True, exist_ok=True)
                alias.write_text(f'#include "{os.path.relpath(source, alias.parent)}"\n')
            yield Extension(
                ".".join(filter(None, [PACKAGE, level, stem])),
                [str(alias)],
                depends=[str(source), *map(str, NATIVE.glob("*.h"))],
                include_dirs=[str(NATIVE)],
                extra_compile_args=FLAGS + flags,
            )


class BuildNative(build_ext):
    def links(self, call, compile_args, link_args):
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(f"#include <omp.h>\nint main(void) {{ return {call}; }}\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_args)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=link_args)
            except (CompileError, LinkError):
                return False
        return True

    def build_extensions(self):
        apple = sys.platform == "darwin"
        openmp = (["-Xpreprocessor", "-fopenmp"], ["-lomp"]) if apple else (["-fopenmp"],) * 2
        if os.environ.get("FASTHSIC_OPENMP") != "0" and self.links("omp_get_thread_num()", *openmp):
            runtime = self.ext_map[f"{PACKAGE}.runtime"]
            runtime.extra_compile_args += openmp[0]
            runtime.extra_link_args += openmp[1]
            if self.links("omp_pause_resource_all(omp_pause_soft)", *openmp):
                runtime.define_macros.append(("HAVE_OMP_PAUSE", "1"))
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def copy_extensions_to_source(self):
        for level in LEVELS:
            (NATIVE / level).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


GENERATED.mkdir(parents=True, exist_ok=True)
setup(ext_modules=list(extensions()), cmdclass={"build_ext": BuildNative})
