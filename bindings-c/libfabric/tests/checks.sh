# Sourced after common.sh by the steps that test the provider.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sources=bindings-c/libfabric/tests
strict=(-Wall -Wextra -Werror -g)

export FI_PROVIDER_PATH=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
export FI_PROVIDER=spinwire FI_LOG_LEVEL=info FI_LOG_PROV=spinwire
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
over_provider=(--oversubscribe --bind-to none --mca pml cm --mca mtl ofi
    --mca mtl_ofi_provider_include spinwire)
windows_too=(--mca osc rdma,sm --mca btl self,ofi)

# carried LOG ENDPOINTS MESSAGES BYTES TRANSPORT: so many endpoints have each received at least
# that much, and had a link over that transport.
carried() {
    local found
    found=$(grep "counters: .* links_$5=" "$1" |
        sed -E 's/.* messages_received=([0-9]+) bytes_received=([0-9]+) .*/\1 \2/' |
        awk -v messages="$3" -v bytes="$4" '$1 >= messages && $2 >= bytes' | wc -l)
    ((found >= $2)) || { echo "only $found of $2 endpoints carried the traffic over $5"; return 1; }
}

# accessed LOG ENDPOINTS BYTES ATOMICS: so many endpoints have each put and got at least that much,
# and made that many atomics.
accessed() {
    local found
    found=$(sed -nE 's/.*counters: .* bytes_put=([0-9]+) .* bytes_got=([0-9]+) atomics=([0-9]+) .*/\1 \2 \3/p' "$1" |
        awk -v bytes="$3" -v atomics="$4" '$1 >= bytes && $2 >= bytes && $3 >= atomics' | wc -l)
    ((found >= $2)) || { echo "only $found of $2 endpoints made the accesses"; return 1; }
}

# check FUNCTION [ARGUMENT...]: runs it with its output in $log, which is shown if it fails.
check() {
    local log=$work/$(tr ' /' __ <<<"$*").log status
    set +e
    (set -e; "$@") >"$log" 2>&1 </dev/null
    status=$?
    set -e
    if ((status != 0)); then
        grep -v -e ':core:core:' -e fi_param_get "$log" | tail -n 60 || true
        echo "test provider::$* ... FAILED"
        return 1
    fi
    grep '^test provider::' "$log" || true
    echo "test provider::$* ... ok"
}

# mpi_program PREFIX OUTPUT [HEADERS]: builds mpi.c against the MPI of a conda environment, with
# the headers of another if it has none.
mpi_program() {
    cc "${strict[@]}" -O1 -I"${3:-$1}/include" $sources/mpi.c -L"$1/lib" -Wl,-rpath,"$1/lib" -lmpi -o "$2"
}
