name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      # As root, which the tests need in order to start engines of their own. Git must then trust the checkout.
      - run: sudo git config --system --add safe.directory '*'
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run test-all
