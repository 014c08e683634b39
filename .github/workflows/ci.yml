name: Test and release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PYTHONUTF8: "1"
  QT_LIBRARIES: >-
    libegl1 libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0 libxcb-cursor0
    libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-22.04, windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          xargs sudo apt-get install -y --no-install-recommends <<< "$QT_LIBRARIES"
          python -m venv .venv
          .venv/bin/pip install -c packaging/constraints.txt torch --index-url https://download.pytorch.org/whl/cpu
          python packaging/run.py lint
      - run: python packaging/run.py test
      - run: python packaging/check_install.py --only wheel --torch-index https://download.pytorch.org/whl/cpu

  linux-installer:
    if: ${{ !startsWith(github.ref, 'refs/tags/') }}
    runs-on: ubuntu-22.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: |
          sudo apt-get update
          xargs sudo apt-get install -y --no-install-recommends <<< "$QT_LIBRARIES"
          python packaging/build.py --torch-index https://download.pytorch.org/whl/cpu
          sudo apt-get install -y ./dist/*.deb
          python packaging/check_install.py --program /usr/bin/tokenglass

  installer:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-22.04, windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          xargs sudo apt-get install -y --no-install-recommends <<< "$QT_LIBRARIES"
      - if: runner.os == 'Windows'
        run: choco install innosetup --no-progress -y
      - run: python packaging/build.py --torch-index https://download.pytorch.org/whl/cpu
      - name: Install and smoke-test on Linux
        if: runner.os == 'Linux'
        run: |
          rm -rf build
          sudo apt-get install -y ./dist/*.deb
          python packaging/check_install.py --program /usr/bin/tokenglass
      - name: Install and smoke-test on Windows
        if: runner.os == 'Windows'
        shell: pwsh
        run: |
          Start-Process (Get-Item dist/*.exe) -ArgumentList '/VERYSILENT', '/DIR=C:\Tokenglass' -Wait
          python packaging/check_install.py --program C:\Tokenglass\tokenglass.exe
      - name: Install and smoke-test on macOS
        if: runner.os == 'macOS'
        run: |
          hdiutil attach dist/*.dmg -mountpoint /Volumes/Tokenglass
          python packaging/check_install.py --program /Volumes/Tokenglass/Tokenglass.app/Contents/MacOS/tokenglass
      - uses: actions/upload-artifact@v4
        with:
          name: tokenglass-${{ runner.os }}
          path: dist/
