"""Build the native core: each Cython module is translated once and compiled once per SIMD level.

FASTHSIC_BUILD_LEVELS (comma-separated) limits the levels, FASTHSIC_OPENMP=0 builds serially, and
FASTHSIC_BOUNDSCHECK=1 makes a debugging build, with Cython's index checks on.
"""

import os
import re
import shutil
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
# By each module's name within the package, such as "tiles.gram".
SOURCES = {
    ".".join(path.relative_to(NATIVE).with_suffix("").parts): path
    for path in sorted(NATIVE.rglob("*.pyx"))
}
BOUNDSCHECK = os.environ.get("FASTHSIC_BOUNDSCHECK") == "1"
GENERATED = Path("build/cython-checked" if BOUNDSCHECK else "build/cython")
# No -ffast-math: linking with it switches denormals off for the whole process.
FLAGS = ["-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"]
FLAGS += ["-fsigned-char"]  # as on x86, so that Arm runs what was tested there
FLAGS += ["-O1", "-g1"] if BOUNDSCHECK else ["-O3", "-g0"]
PLATFORM = sysconfig.get_platform()
WINDOWS = PLATFORM.startswith("win")
if WINDOWS:
    # Python's headers define MS_WIN64 only for MSVC, and GCC cannot align the stack for AVX there.
    FLAGS += ["-DMS_WIN64=", "-Wa,-muse-unaligned-vector-move"]
# Python does not look along PATH for DLLs, so GCC's own libraries go inside the modules.
LINK_FLAGS = ["-static"] if WINDOWS else []
LEVELS = {"baseline": []}
if PLATFORM.endswith(("x86_64", "amd64")):
    LEVELS["avx2"] = ["-mavx2", "-mfma", "-mprfchw"]  # the last is a no-op where it is missing
    LEVELS["avx512"] = [*LEVELS["avx2"], "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
if chosen := os.environ.get("FASTHSIC_BUILD_LEVELS"):
    LEVELS = {level: LEVELS[level] for level in chosen.split(",")}


def extensions():
    # Modules outside the subpackages do no arithmetic, and are the same at every level.
    for name in [*SOURCES, "_cyutility"]:
        for level, flags in (LEVELS if "." in name else {"": []}).items():
            yield Extension(
                ".".join(filter(None, [PACKAGE, level, name])),
                sources=[],  # filled in after translation, which an sdist or metadata never needs
                depends=[*map(str, NATIVE.glob("*.h"))],
                include_dirs=[str(NATIVE)],
                extra_compile_args=FLAGS + flags,
                extra_link_args=[*LINK_FLAGS],
            )


def translate(workers):
    """Turn the Cython modules into C, and return each one's file."""
    GENERATED.mkdir(parents=True, exist_ok=True)
    translated = cythonize(
        [Extension(f"{PACKAGE}.{name}", [str(path)]) for name, path in SOURCES.items()]
        + [Extension(f"{PACKAGE}._cyutility", [str(GENERATED / "_cyutility.c")])],
        build_dir=str(GENERATED),
        nthreads=workers,
        shared_utility_qualified_name=f"{PACKAGE}._cyutility",
        compiler_directives={
            "language_level": 3,
            "boundscheck": BOUNDSCHECK,
            "initializedcheck": BOUNDSCHECK,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "binding": False,
        },
    )
    return {module.name.removeprefix(f"{PACKAGE}."): module.sources[0] for module in translated}


class BuildNative(build_ext):
    def initialize_options(self):
        super().initialize_options()
        if WINDOWS:
            self.compiler = "mingw32"  # MSVC has no arithmetic on vector types

    def run(self):
        if WINDOWS and "CC" not in os.environ and not shutil.which("gcc"):
            sys.exit("fasthsic needs MinGW-w64's gcc on the PATH: see docs/installing.md")
        super().run()

    def links(self, call, compile_args, link_args):
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            header = "#include <omp.h>\n" if "omp" in call else ""
            probe.write_text(f"{header}int main(void) {{ return {call}; }}\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=compile_args)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=link_args)
            except (CompileError, LinkError):
                return False
        return True

    def add_openmp(self):
        apple = sys.platform == "darwin"
        openmp = (["-Xpreprocessor", "-fopenmp"], ["-lomp"]) if apple else (["-fopenmp"],) * 2
        if os.environ.get("FASTHSIC_OPENMP") != "0" and self.links("omp_get_thread_num()", *openmp):
            runtime = self.ext_map[f"{PACKAGE}.runtime"]
            runtime.extra_compile_args += openmp[0]
            runtime.extra_link_args += openmp[1]
            if WINDOWS:  # for threadpoolctl
                runtime.export_symbols += ["omp_get_max_threads", "omp_set_num_threads"]
            else:
                runtime.libraries.append("dl")

    def build_extensions(self):
        self.parallel = self.parallel or min(os.cpu_count(), 61)  # Windows's largest pool
        translated = translate(self.parallel)
        for extension in self.extensions:
            parts = extension.name.removeprefix(f"{PACKAGE}.").split(".")
            source = translated[".".join(parts[1:] or parts)]  # without the level
            # Object files are named after their sources, so each level needs a file of its own.
            alias = GENERATED.joinpath("levels", *parts).with_suffix(".c")
            if not alias.exists():
                alias.parent.mkdir(parents=True, exist_ok=True)
                relative = Path(os.path.relpath(source, alias.parent))
                alias.write_text(f'#include "{relative.as_posix()}"\n')
            extension.sources = [str(alias)]
            extension.depends.append(source)
        self.add_openmp()
        # In GCC 12 this pass reorders unaligned vector loads and stores that overlap.
        if self.links("0", ["-Werror", "-fno-predictive-commoning"], []):
            for extension in self.extensions:
                extension.extra_compile_args.append("-fno-predictive-commoning")
        super().build_extensions()

    def copy_extensions_to_source(self):
        for extension in self.extensions:
            Path(*extension.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()


def description():
    """The README for an index, where its relative links and pictures would lead nowhere."""
    text = re.sub(r"!\[[^]]*\]\([^):]*\)\n*", "", Path("README.md").read_text("utf-8"))
    return re.sub(r"\[([^]]*)\]\(([^):#]+)[^):]*\)", r"\1 (`\2`)", text)


if __name__ == "__main__":
    setup(
        ext_modules=list(extensions()),
        cmdclass={"build_ext": BuildNative},
        long_description=description(),
        long_description_content_type="text/markdown",
    )
