# A tag such as v0.1.0 becomes a draft release, with an archive for each system.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        include:
          # The oldest images, so that the program needs no newer C library than theirs.
          - { runner: ubuntu-22.04, target: x86_64-linux }
          - { runner: ubuntu-22.04-arm, target: aarch64-linux }
          - { runner: macos-15-intel, target: x86_64-macos }
          - { runner: macos-15, target: aarch64-macos }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the Rust that Cargo.toml names
        run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - run: cargo build --locked --release --package tianwen
      - name: Check that the tag is the program's version
        run: test "$(target/release/tianwen --version)" = "tianwen ${GITHUB_REF_NAME#v}"
      - run: tests/outside/check-install package target/release/tianwen
      - run: packaging/package target/release/tianwen ${{ matrix.target }} dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  release:
    needs: package
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
