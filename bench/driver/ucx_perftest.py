"""Has UCX's own benchmark speak as main.c does.

ucx_perftest.py PROGRAM CPU0,CPU1 BATCHES BATCH_MICROSECONDS CASE:SIZE...
"""

import json
import subprocess
import sys
import time
from pathlib import Path

PORT = 13337
TESTS = {"latency": "tag_lat", "rate": "tag_bw"}

# It counts messages and not time, so the count is made from a guess at their speed.
TYPICAL_NS = {"latency": 500, "rate": 100}


def is_listening() -> bool:
    rows = (row.split() for row in Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1].endswith(f":{PORT:04X}") and row[3] == "0A" for row in rows)


def measure(program: str, cpus: list[str], case: str, size: str, total_ns: int) -> float:
    if case not in TESTS:
        sys.exit(f"ucx_perftest runs only the cases {' and '.join(TESTS)}")
    count = max(1000, total_ns // TYPICAL_NS[case])
    options = ["-t", TESTS[case], "-s", size, "-n", str(count), "-f", "-v", "-c", cpus[0]]
    with subprocess.Popen([program, "-p", str(PORT), "-c", cpus[1]]) as server:
        while server.poll() is None and not is_listening():
            time.sleep(0.01)
        client = [program, "127.0.0.1", "-p", str(PORT), *options]
        output = subprocess.run(client, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(output)
    figures = [row for row in output.splitlines() if row.lstrip()[:1].isdigit()][-1].split(",")
    return 1e9 / float(figures[-1])


def main() -> None:
    program, cpus, batches, batch_us, *wanted = sys.argv[1:]
    for case, size in (each.split(":") for each in wanted):
        ns = measure(program, cpus.split(","), case, size, int(batches) * int(batch_us) * 1000)
        print("point", json.dumps({"case": case, "size": int(size), "ns": ns}), flush=True)


if __name__ == "__main__":
    main()
