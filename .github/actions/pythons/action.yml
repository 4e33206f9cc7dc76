name: Pythons
description: Puts on PATH each Python that compat/environments.toml names.
runs:
  using: composite
  steps:
    # The runners' own images no longer offer 3.6 and 3.7.
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
    - shell: bash
      run: |
        for version in 3.6 3.7 3.8 3.9 3.10 3.11 3.12 3.14 3.13; do  # The last is `python3`.
          micromamba create -q -y -p "$RUNNER_TEMP/python$version" -c conda-forge "python=$version"
          echo "$RUNNER_TEMP/python$version/bin" >> "$GITHUB_PATH"
        done
