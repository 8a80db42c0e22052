# shellcheck shell=bash
# Sourced by the scripts in ci/ and bench/. PYTHON names the interpreter; the default is python3.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PYTHON=${PYTHON:-python3}
DIST=build/dist
# shellcheck disable=SC2034
OWN_TESTS=(--ignore tests/with_peers --ignore tests/with_torch)

# The checkout's fasthsic/ folder must not shadow the installed package, in subprocesses either.
unset PYTHONPATH
export PYTHONSAFEPATH=1
export PIP_DISABLE_PIP_VERSION_CHECK=1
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

best_level() {
    local level best=baseline
    for level in avx2 avx512; do
        grep -qs "$level" /proc/cpuinfo && best=$level
    done
    echo "$best"
}

# pytest in two processes. They share the cores, so idle workers must sleep, not spin.
test_side_by_side() {
    OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 pytest -q -n 2 --dist loadfile "$@"
}

# install ENVIRONMENT PIP_ARGUMENTS...: creates the virtual environment if it is not there.
install() {
    [[ -x $1/bin/pip ]] || "$PYTHON" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --no-compile "${@:2}"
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
    .venvs/build/bin/python -m build --no-isolation --outdir "$DIST" >"$DIST/log" 2>&1 ||
        { cat "$DIST/log"; return 1; }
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
