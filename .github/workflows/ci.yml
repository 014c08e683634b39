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
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2025, macos-26]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libegl1 libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0
          python packaging/run.py lint
      - run: python packaging/run.py test
      - run: python packaging/check_install.py --only wheel --torch-index "$TORCH_INDEX"

  linux-installer:
    runs-on: ubuntu-24.04
    # The installer needs a C library as new as its builder's, so it is built on an older system.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: python packaging/build.py --torch-index "$TORCH_INDEX"
      - name: Install it, and try it with Mesa's software driver for Vulkan
        run: |
          rm -rf build
          apt-get update
          apt-get install -y ./dist/*.deb libvulkan1 mesa-vulkan-drivers
          python packaging/check_install.py --program /usr/bin/tokenglass --gpu vulkan
      - uses: actions/upload-artifact@v6
        with:
          name: linux
          path: dist/

  windows-installer:
    if: startsWith(github.ref, 'refs/tags/')
    runs-on: windows-2025
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: choco install innosetup --no-progress -y
      - run: python packaging/build.py --torch-index "$TORCH_INDEX"
      - name: Install the Vulkan loader, and Mesa's software driver
        shell: pwsh
        run: |
          curl.exe -fL -o loader.exe https://sdk.lunarg.com/sdk/download/latest/windows/vulkan-runtime.exe
          Start-Process ./loader.exe -ArgumentList '/S' -Wait
          curl.exe -fL -o mesa.7z https://github.com/pal1000/mesa-dist-win/releases/download/25.3.5/mesa3d-25.3.5-release-msvc.7z
          7z e mesa.7z -oC:\mesa x64/vulkan_lvp.dll x64/lvp_icd.x86_64.json
          # The loader ignores VK_DRIVER_FILES in an administrator's process.
          reg add HKLM\SOFTWARE\Khronos\Vulkan\Drivers /v C:\mesa\lvp_icd.x86_64.json /t REG_DWORD /d 0 /f
      - name: Install it, and try it
        shell: pwsh
        run: |
          Start-Process (Get-Item dist/*.exe) -ArgumentList '/VERYSILENT', '/DIR=C:\Tokenglass' -Wait
          python packaging/check_install.py --program C:\Tokenglass\tokenglass.exe --gpu vulkan
      - uses: actions/upload-artifact@v6
        with:
          name: windows
          path: dist/

  macos-installer:
    if: startsWith(github.ref, 'refs/tags/')
    runs-on: macos-26
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python packaging/build.py --torch-index "$TORCH_INDEX"
      - name: Install it, and try it with Metal
        run: |
          hdiutil attach dist/*.dmg -mountpoint /Volumes/Tokenglass
          python packaging/check_install.py --program /Volumes/Tokenglass/Tokenglass.app/Contents/MacOS/tokenglass --gpu mps
      - uses: actions/upload-artifact@v6
        with:
          name: macos
          path: dist/

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [test, linux-installer, windows-installer, macos-installer]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - name: Publish the installers, with this version's part of the changelog
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk '/^## / { versions++; next } versions == 1' CHANGELOG.md > notes.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file notes.md
