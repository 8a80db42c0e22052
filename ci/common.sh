# shellcheck shell=bash
# Sourced by the scripts in ci/ and bench/. PYTHON names the interpreter; the default is python3.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PYTHON=${PYTHON:-python3}
DIST=build/dist
# shellcheck disable=SC2034
OWN_TESTS=(--ignore tests/with_peers --ignore tests/with_torch --ignore tests/with_hosts)

# The checkout's fasthsic/ folder must not shadow the installed package, in subprocesses either.
unset PYTHONPATH
export PYTHONSAFEPATH=1
# Packages are installed uncompiled, and each fresh process would compile what it imports again.
unset PYTHONDONTWRITEBYTECODE
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
if [[ -z ${CC:-} ]] && command -v ccache >/dev/null; then
    export CC="ccache cc"
fi

step() {
    printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
}

finish() {
    if (($1)); then step FAILED; else step Passed; fi
    exit "$1"
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output"; return 1; }
}

# Later builds compile only this CPU's best SIMD level.
build_for_this_cpu() {
    local level
    export FASTHSIC_BUILD_LEVELS=baseline
    for level in avx2 avx512; do
        grep -qs "$level" /proc/cpuinfo && FASTHSIC_BUILD_LEVELS=$level
    done
    DIST=build/this-cpu
}

# Reads the output of a build, and prints a dot for each module that it starts on.
show_progress() {
    local line stage shown=
    while read -r line; do
        case $line in
        *Cythonizing*) stage=Translating ;;
        building*extension) stage=Compiling ;;
        *) continue ;;
        esac
        [[ $stage == "$shown" ]] || printf '\n%-12s' "$stage"
        shown=$stage
        printf .
    done
    echo
}

# pytest in two processes. They share the cores, so idle workers must sleep, not spin. Files
# keep their order, since the slowest have few tests and would otherwise come last.
test_side_by_side() {
    OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 pytest -q -n 2 --dist loadfile \
        --no-loadscope-reorder "$@"
}

# install ENVIRONMENT PIP_ARGUMENTS...: creates the virtual environment if it is not there.
install() {
    [[ -x $1/bin/pip ]] || "$PYTHON" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --no-compile "${@:2}"
}

# conda_environment FOLDER MICROMAMBA_ARGUMENTS...: from conda-forge; kept until the arguments change.
conda_environment() {
    [[ $(cat "$1/arguments" 2>/dev/null) == "${*:2}" ]] && return
    command -v micromamba >/dev/null || { echo "$0 needs micromamba on the PATH"; return 1; }
    rm -rf "$1"
    quietly micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
    echo "${*:2}" >"$1/arguments"
}

# requirements GROUP...: those of pyproject.toml, where a group is build, run or an extra's name.
requirements() {
    "$PYTHON" ci/requirements.py "$@"
}

# Leaves in $DIST an sdist, and a wheel built from it. They are kept until a source file, the
# interpreter or a build setting changes.
build_wheel() {
    local key
    key=$({
        find fasthsic setup.py pyproject.toml MANIFEST.in -type f ! -name '*.so' ! -name '*.pyc' \
            -exec cksum {} +
        "$PYTHON" --version
        env | grep -E '^(CC|CFLAGS|LDFLAGS|FASTHSIC_(BUILD_LEVELS|OPENMP|BOUNDSCHECK))=' || true
    } | sort | cksum)
    [[ $(cat "$DIST/key" 2>/dev/null) == "$key" ]] && return
    step "Building the native core, which takes a minute or two"
    rm -rf "$DIST" fasthsic.egg-info
    mkdir -p "$DIST"
    install .venvs/build build -r <(requirements build)
    PYTHONUNBUFFERED=1 .venvs/build/bin/python -m build --no-isolation --outdir "$DIST" 2>&1 |
        tee "$DIST/log" | show_progress || { cat "$DIST/log"; return 1; }
    echo "$key" >"$DIST/key"
}

# environment NAME PIP_ARGUMENTS...: .venvs/NAME, with those packages and this checkout's wheel.
environment() {
    install ".venvs/$1" -r <(requirements run) "${@:2}" &
    local packages=$!
    build_wheel
    wait "$packages"
    install ".venvs/$1" --force-reinstall --no-deps "$DIST"/*.whl
}
