# Sourced after common.sh by the steps that run in the guest of tests/rdma-vm.

# in_guest SECONDS FUNCTION [ARGUMENT...]: runs it there, with this shell's other functions. The
# files of $work are copied to the guest's /tmp, where any user can run them and they start sooner.
in_guest() {
    tests/rdma-vm setup
    declare -f >"$work/functions"
    tests/rdma-vm --timeout "$1" --share "$work" -- \
        bash -uc 'cp -P "$0"/* /tmp && . /tmp/functions && "$@"' "$work" "${@:2}"
}

# packets DEVICE: how many it has received.
packets() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/rcvd_pkts"; }

# over_rdma NAME DEVICES LEAST COMMAND...: the command must pass, each device must receive at least
# so many packets, and the sockets beside them must carry under a quarter as many bytes.
over_rdma() {
    local sockets=/sys/class/net/lo/statistics/rx_bytes status=0 device taken by_sockets result
    local -A before=([sockets]=$(<$sockets))
    for device in $2; do before[$device]=$(packets "$device"); done
    "${@:4}" || status=1
    by_sockets=$(($(<$sockets) - before[sockets]))
    for device in $2; do
        taken=$(($(packets "$device") - before[$device]))
        if ((taken >= $3 && by_sockets < $3 * 4096 / 4)); then result=ok; else result=FAILED status=1; fi
        echo "test $1::${device}_took_the_traffic ($taken packets; sockets $by_sockets bytes) ... $result"
    done
    return $status
}
