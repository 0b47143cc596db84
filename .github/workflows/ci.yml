name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command: [ci, features, package-check --own-features]
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      # Kubernetes and Helm come from conda, which the runner has, promtool from apt, and etcd from the envtest archive.
      - run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: cargo +1.95 xtask ${{ matrix.command }}

  semver:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal
      # The promises are those of the last release. Until one has a tag, that is commit 00dac6a.
      - run: cargo +1.95 xtask semver "$(git describe --tags --abbrev=0 --match 'v[0-9]*' || echo 00dac6a)"
