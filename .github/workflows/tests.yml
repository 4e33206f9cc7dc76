name: Tests

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One check installs from this clone with git.
      - uses: ./.github/actions/pythons
      - run: bash .ci/run

  # Neither stops a change from landing: upstream can break the first, and the second is slow.
  scheduled:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        target: [canary, matrix ONLY=2.22]
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/pythons
      - run: make ${{ matrix.target }}
