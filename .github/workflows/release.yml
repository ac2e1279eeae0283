name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        machine: [x86_64, aarch64]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build for glibc 2.28
        env:
          MACHINE: ${{ matrix.machine }}
        run: |
          rustup toolchain install stable --profile minimal --target "$MACHINE-unknown-linux-gnu"
          scripts/build-release "$MACHINE"
      - name: Test, and build the sdist
        if: matrix.machine == 'x86_64'
        run: |
          cargo test --locked
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl pytest build
          "$RUNNER_TEMP/venv/bin/pytest"
          "$RUNNER_TEMP/venv/bin/python" -m build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.machine }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
          path: dist
      - name: Attach the files to a release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
