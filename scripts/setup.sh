# shellcheck shell=bash
# The set-up that the scripts in this folder share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build/release
env=$root/build/env
# With no locale, Python sets one for what it starts, and ccache would then miss in the wheel's build.
export LANG=${LANG:-C.UTF-8}

build_packages=(
  ca-certificates ccache clang-22 cmake libabsl-dev libboost1.81-dev libcli11-dev
  libcurl4-openssl-dev libedit-dev libmlir-22-dev libpcre2-dev libsimdjson-dev libssl-dev
  libutf8proc-dev libvulkan-dev libxml2-dev libxxhash-dev libzstd-dev lld-22 llvm-22-dev
  llvm-22-tools mlir-22-tools ninja-build nlohmann-json3-dev patchelf pkg-config spirv-headers
  spirv-tools zlib1g-dev
)
test_packages=(
  chromium clang-format-22 clang-tidy-22 curl fonts-dejavu-core gcc gdb git libclang-rt-22-dev
  libgmock-dev libgtest-dev locales mesa-vulkan-drivers qemu-user vulkan-validationlayers
)

say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# install_packages NAME...: installs the Debian packages that are missing.
install_packages() {
  if ! have dpkg-query || ! have apt-get; then
    fail "this script installs Debian packages, and this system has no apt-get." \
      "docs/install.md shows how to build with conda instead. The packages are: $*"
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if [[ $(id -u) != 0 ]]; then
    have sudo || fail "there is no sudo. As root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  say "Installing ${missing[*]}"
  # One unreachable source should not stop an installation from the others.
  "${sudo[@]}" apt-get update -qq || say "Some package lists could not be updated"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
    fail "could not install the packages. Debian 12 has them all, given its security updates."
}

# install_prefix SPEC PREFIX: makes a conda environment match its file.
install_prefix() {
  local spec=$1 prefix=$2 installer
  cmp -s "$spec" "$prefix/environment.yml" && return
  installer=$(type -P micromamba || type -P mamba || type -P conda || fetch_micromamba)
  say "Creating the environment in $prefix"
  rm -rf "$prefix"
  PIP_ROOT_USER_ACTION=ignore "$installer" env create --yes --quiet --prefix "$prefix" --file "$spec"
  sed -n 's/^# no-deps: //p' "$spec" |
    xargs -r "$prefix/bin/pip" install --quiet --no-deps --root-user-action ignore
  cp "$spec" "$prefix/environment.yml"
}

# Lavapipe is kept apart, as it and llama.cpp may want different versions of their libraries.
install_environment() {
  install_prefix "$root/tests/environment.yml" "$env"
  install_prefix "$root/tests/vulkan/environment.yml" "$root/build/lavapipe"
  # The layer's manifest gives no folder, with which the loader would find Debian's layer instead.
  sed -i 's|"libVkLayer|"../../../lib/libVkLayer|' "$root"/build/lavapipe/share/vulkan/*layer.d/*.json
}

# Prints the path of a micromamba from its makers' releases.
fetch_micromamba() {
  local path=$root/build/micromamba platform
  platform=$(uname -m)
  local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0
  say "Downloading micromamba"
  curl -fsSL --create-dirs -o "$path" "$url/micromamba-linux-${platform#x86_}" ||
    fail "could not download micromamba. Install micromamba, mamba or conda, and run this again."
  chmod +x "$path"
  echo "$path"
}

# configure CMAKE_OPTION...
configure() { cmake -S "$root" --preset release --log-level=WARNING "$@"; }
