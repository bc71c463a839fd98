# Sourced by each step: strict mode, the repository as working directory, and installers.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# With this, lines that Python ranks print at the same moment get mixed.
unset PYTHONUNBUFFERED

# Tools that tests and the comparison install, shared between checkouts.
TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/spinwire
mkdir -p "$TOOLS"

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    local missing=() package as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    (
        flock 9
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
    ) 9>"$TOOLS/apt.lock" >&2
}

# conda_env NAME SPEC...: makes an environment from conda-forge once, and prints its prefix.
conda_env() {
    local prefix=$TOOLS/$1
    shift
    (
        flock 9
        if [[ $(cat "$prefix/.specs" 2>/dev/null) != "$*" ]]; then
            rm -rf "$prefix"
            micromamba create -q -y -r "$TOOLS/mamba" -p "$prefix" \
                --override-channels -c conda-forge "$@" || exit
            echo "$*" >"$prefix/.specs"
        fi
    ) 9>"$prefix.lock" >&2 || return
    echo "$prefix"
}

# python_tools: prints the prefix of a Python that has the tools to build and test the package.
python_tools() {
    conda_env python-tools python=3.11 pip maturin numpy pytest pytest-timeout mypy=2.3.0
}

# python_env: builds the wheel in the quick profile into target/python/wheel, installs it beside
# NumPy and pytest, and prints the interpreter. The wheel's commands are in the same directory.
python_env() {
    local tools home
    tools=$(python_tools) || return
    home=$(realpath -m "${CARGO_TARGET_DIR:-target}")/python
    mkdir -p "$home"
    (
        flock 9
        local sources
        sources=$(git ls-files -z --cached --others --exclude-standard -- \
            '*.toml' Cargo.lock core bench/src bindings-c bindings-python ':!*/tests/*' |
            { xargs -0 sha256sum 2>/dev/null || true; } | sha256sum)
        [[ $(cat "$home/.sources" 2>/dev/null) != "$sources" ]] || exit 0
        rm -rf "$home/wheel" "$home/.sources"
        [[ -x $home/env/bin/python ]] ||
            "$tools/bin/python" -m venv --without-pip --system-site-packages "$home/env" || exit
        PATH=$tools/bin:$PATH "$tools/bin/python" -m pip wheel -q --no-build-isolation --no-deps \
            -C build-args=--profile=quick -w "$home/wheel" . || exit
        "$home/env/bin/python" -m pip install -q --root-user-action=ignore --no-index \
            --force-reinstall "$home"/wheel/*.whl || exit
        echo "$sources" >"$home/.sources"
    ) 9>"$home/lock" >&2 || return
    echo "$home/env/bin/python"
}

# cmake_install PREFIX: installs the dev build there.
cmake_install() {
    local target
    target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    apt_install cmake make
    cmake -S . -B "$target/cmake-dev" --log-level=WARNING -DCMAKE_INSTALL_LIBDIR=lib \
        -DSPINWIRE_CARGO_PROFILE=dev -DSPINWIRE_CARGO_TARGET_DIR="$target" >/dev/null
    cmake --build "$target/cmake-dev" -j 2 >/dev/null
    cmake --install "$target/cmake-dev" --prefix "$1" >/dev/null
}

# test_programs DIRECTORY NAME...: builds those test targets, and puts them there without their
# debugging data, out of the way of later builds.
test_programs() {
    local name log
    log=$(cargo test --locked --no-run $(printf -- '--test %s ' "${@:2}") 2>&1) ||
        { echo "$log" >&2; return 1; }
    for name in "${@:2}"; do
        strip -g -o "$1/$name" "$(sed -n "s|^ *Executable $name/main.rs (\(.*\))$|\1|p" <<<"$log")"
    done
}
