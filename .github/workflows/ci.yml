name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: "0 3 * * 1"

permissions:
  contents: read

defaults:
  run:
    shell: bash -el {0} # activates the environment that has GCC 16

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: ci
          create-args: python=3.11 gcc=16 gxx=16
      - run: .ci/run

  hard-use:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        target: [sanitize, emulate, installs, oldest, huge]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: ci
          create-args: python=3.11 gcc=16 gxx=16
      - run: |
          sudo apt-get update
          sudo apt-get install -y googletest qemu-user
      - if: matrix.target == 'sanitize'
        run: micromamba install --yes --channel conda-forge clangxx=22 compiler-rt=22
      - run: make ${{ matrix.target }}
