# Sourced by the steps that run suites over verbs in the guest.

# over_verbs NAME COMMAND...: ranks take the two devices in turn.
over_verbs() {
    SPINWIRE_TEST_NAME=$1 SPINWIRE_TEST_TRANSPORT=verbs SPINWIRE_TEST_PULLS=never \
        SPINWIRE_TEST_DEVICES=${SPINWIRE_TEST_DEVICES-rxe0,rxe1} SPINWIRE_TEST_SLOWDOWN=10 \
        SPINWIRE_TRANSPORTS=self,verbs "${@:2}"
}

# build_drivers: puts the stand-in of driver.c in $work.
build_drivers() {
    apt_install libibverbs-dev
    local options=(-std=gnu2x -O1 -Wall -Wextra -Werror -shared -fPIC)
    cc "${options[@]}" tests/verbs/redirect.c -o "$work/redirect.so"
    cc "${options[@]}" tests/verbs/driver.c -Wl,--no-as-needed -libverbs -o "$work/driver.so"
}

# as_driver DRIVER COMMAND...: with an empty name, each case may choose one.
as_driver() { LD_PRELOAD=/tmp/redirect.so SPINWIRE_TEST_DRIVER=$1 "${@:2}"; }

# conform_as DRIVER LEAST ARGUMENT...: the conformance suite, in at least so many packets on each
# device. As bnxt_re, each rank has two rails.
conform_as() (
    local devices='rxe0 rxe1'
    if [[ $1 == bnxt_re ]]; then
        tests/verbs/fabric rails -- true || return
        export SPINWIRE_TEST_DEVICES=rxe0+rxe2,rxe1+rxe3
        devices+=' rxe2 rxe3'
    fi
    over_rdma "$1" "$devices" "$2" beside_sockets "$1" 4000000 \
        as_driver "$1" over_verbs "verbs-$1" /tmp/conformance "${@:3}"
)
