name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      # The test kit installs the control plane with conda, which the runner has.
      - run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: cargo +1.95 xtask ci
