name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Let ordinary users make namespaces, as the lab does
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # In Debian, because Ubuntu has Chromium only as a snap. Privileged, because Docker otherwise
      # forbids io_uring, namespaces and /dev/net/tun. The volumes keep the tests' files off overlayfs.
      - name: Run .ci/run
        run: >
          docker run --rm --init --privileged
          --sysctl net.ipv6.conf.lo.disable_ipv6=0
          --ulimit nofile=1048576 --ulimit memlock=-1 --shm-size 1g
          --volume /tmp --volume /var/tmp --volume "$PWD:/source" --workdir /source
          rust:1.95-bookworm .ci/run

  minimum-rust:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check with the rust-version of Cargo.toml
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          cargo "+$version" check --workspace --locked
