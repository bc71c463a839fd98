# Sourced after common.sh by the steps that test the ofi transport. It makes $work, with the programs.
apt_install iproute2 libfabric-dev
conda=$(conda_env compare-mpich mpich=5.0.2 libfabric=2.6.0)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Each version is a library path. One that leads nowhere leaves the system's libfabric.
ln -s "$conda/lib" "$work/2.6"
cc -Wall -Wextra -Werror tests/ofi/descriptor.c -lfabric -o "$work/descriptor"
test_programs "$work" conformance process ofi

# over VERSION PROVIDER COMMAND...
over() {
    LD_LIBRARY_PATH=$work/$1 SPINWIRE_OFI_PROVIDER=$2 SPINWIRE_TEST_NAME=${2//;/+}@$1 \
        SPINWIRE_TRANSPORTS=ofi SPINWIRE_TEST_TRANSPORT=ofi SPINWIRE_TEST_PULLS=never "${@:3}"
}

# alone VERSION PROVIDER COMMAND...: starting the other providers would take longer than most cases.
alone() { FI_PROVIDER=${2/;/,} over "$@"; }

stand_ins=(psm3 psm2 opx efa cxi)

build_stand_ins() {
    local name
    for name in "${stand_ins[@]}"; do
        mkdir "$work/$name"
        cc -std=gnu2x -O1 -Wall -Wextra -Werror -shared -fPIC -DNAME="\"$name\"" tests/ofi/strict.c \
            -lfabric -o "$work/$name/lib$name-fi.so"
    done
}

# standing_in VERSION PROVIDER INNER COMMAND...: strict.c plays the provider, on top of the inner one.
standing_in() {
    FI_PROVIDER_PATH=$work/$2 SPINWIRE_TEST_INNER=$3 over "$1" "$2" isolated "${@:4}"
}

# conform_as VERSION PROVIDER ARGUMENT...: the conformance suite under that stand-in.
conform_as() {
    # None gives a descriptor that fits under an event loop.
    FI_PROVIDER=$2,tcp,ofi_rxm SPINWIRE_TEST_EPOLL_DEPTH=0 \
        standing_in "$1" "$2" 'tcp;ofi_rxm' "$work/conformance" "${@:3}"
}

# on_psm3 COMMAND...: Intel's own psm3, over its sockets layer, with a network namespace for each rank.
on_psm3() {
    local intel
    intel=$(conda_env intel-mpi impi_rt=2021.17.0) || return
    mkdir -p "$work/intel"
    ln -sf "$intel/lib/libpsm3-fi.so" "$work/intel"
    FI_PROVIDER_PATH=$work/intel PSM3_HAL=sockets PSM3_DEVICES=self,shm,nic SPINWIRE_INTERFACE=10.77.0.0/24 \
        SPINWIRE_TEST_PREFIX='ip netns exec host$RANK' alone 2.6 psm3 tests/hosts 17 "$@"
}

# A namespace that has only loopback, with Ethernet's MTU: at 65536 a socket's window is rarely full.
# libfabric would read all the kernel's symbols in every process.
isolated() {
    PATH=$PATH:/usr/sbin unshare -rnm sh -c \
        'ip link set lo up mtu 1500 && mount --bind /dev/null /proc/kallsyms && exec "$@"' sh "$@"
}

# conform VERSION PROVIDER ARGUMENT...
conform() {
    local depth
    depth=$(FI_UNIVERSE_SIZE=16 alone "$1" "$2" isolated "$work/descriptor" "$2") || return
    SPINWIRE_TEST_EPOLL_DEPTH=$depth alone "$1" "$2" isolated "$work/conformance" "${@:3}"
}

# in_the_guest VERSION LEAST ARGUMENT...: the conformance suite over verbs, in at least so many
# packets, and the case that tells the fabric's traffic from the socket's. The guest is so slow that
# many frames are also copied to the socket, so its bytes are not bounded.
in_the_guest() {
    local work=/tmp name=verbs+ofi_rxm@$1 status=0
    export SPINWIRE_TEST_SLOWDOWN=40 SPINWIRE_HANDSHAKE_TIMEOUT=2m
    # The guest is that already.
    isolated() { "$@"; }
    over_rdma "$name" rxe0 "$2" conform "$1" 'verbs;ofi_rxm' "${@:3}" || status=1
    # A payload goes without a copy only if the peer answers within 1 ms, which one emulated core
    # cannot promise. The host checks that.
    SPINWIRE_TEST_ONLY=traffic::frames alone "$1" 'verbs;ofi_rxm' /tmp/ofi || status=1
    return $status
}
