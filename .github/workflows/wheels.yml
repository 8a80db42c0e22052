# Builds the sdist and the wheels, and runs the core tests on each wheel. It publishes nothing.
# The settings of cibuildwheel are in pyproject.toml.
name: Wheels

on:
  workflow_dispatch:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz

  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: sdist
      - run: tar -xzf ./*.tar.gz --strip-components 1
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # MSVC cannot compile the core. This GCC links against UCRT, the C library that Python uses.
      - if: runner.os == 'Windows'
        id: msys2
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          install: mingw-w64-ucrt-x86_64-gcc
      - if: runner.os == 'Windows'
        env:
          MSYS2: ${{ steps.msys2.outputs.msys2-location }}
        run: printf '%s\\ucrt64\\bin\n' "$MSYS2" >>"$GITHUB_PATH"
      - if: runner.os == 'macOS'
        uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: python -m pip install "cibuildwheel>=3.2"
      - run: python -m cibuildwheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
