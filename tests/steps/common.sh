# Sourced by each step: strict mode, the repository as working directory, and installers.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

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
