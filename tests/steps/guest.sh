# Sourced after common.sh by the steps that run in the guest of tests/rdma-vm.

# in_guest SECONDS FUNCTION [ARGUMENT...]: runs it there, with this shell's other functions. The
# files of $work are copied to the guest's /tmp, where any user can run them and they start sooner.
# $guest_mib may give it more memory.
in_guest() {
    tests/rdma-vm setup
    declare -f >"$work/functions"
    local shares=(--share "$work")
    # The guest has a /tmp of its own.
    [[ $TOOLS != /tmp/* ]] || shares+=(--share "$TOOLS")
    tests/rdma-vm --timeout "$1" --memory "${guest_mib:-2048}" "${shares[@]}" -- \
        bash -uc 'cp -P "$0"/* /tmp && . /tmp/functions && "$@"' "$work" "${@:2}"
}

# packets DEVICE: how many it has received.
packets() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/rcvd_pkts"; }

# over_rdma NAME DEVICES LEAST COMMAND...: the command must pass, and each device must receive at
# least so many packets.
over_rdma() {
    local status=0 device taken result
    local -A before=()
    for device in $2; do before[$device]=$(packets "$device"); done
    "${@:4}" || status=1
    for device in $2; do
        taken=$(($(packets "$device") - before[$device]))
        if ((taken >= $3)); then result=ok; else result=FAILED status=1; fi
        echo "test $1::${device}_took_the_traffic ($taken packets) ... $result"
    done
    return $status
}

# beside_sockets NAME MOST COMMAND...: the command must pass, and the sockets by which its ranks
# meet must carry at most so many bytes.
beside_sockets() {
    local counter=/sys/class/net/lo/statistics/rx_bytes status=0 before carried result=ok
    before=$(<$counter)
    "${@:3}" || status=1
    carried=$(($(<$counter) - before))
    ((carried <= $2)) || result=FAILED status=1
    echo "test $1::sockets_carried_no_payload ($carried bytes) ... $result"
    return $status
}
