"""The comparison's arithmetic and guards. tests/steps/50-bench runs these."""

import copy
import dataclasses
import json
import unittest
from pathlib import Path

from comparison import ComparisonError, machine, report
from comparison.cases import CASES, parse_measurements
from comparison.results import median_of_rounds
from comparison.runner import Runner
from comparison.stacks import Stacks
from comparison.suites import ONE_SIDED, SHARED_MEMORY, TCP, Proof


class Arithmetic(unittest.TestCase):
    def test_ratios_favour_the_faster_whatever_the_unit(self):
        results = json.loads((Path(__file__).parent / "samples/comparison-v1.json").read_text())
        rows = [" ".join(row.split()) for row in report.markdown(results, "first").splitlines()]
        self.assertIn("| latency 8 B, ns | **200** | 400 | 2.00× |", rows)
        self.assertIn("| latency 8 B p99, ns | **400** | 600 | 1.50× |", rows)
        self.assertIn("| bandwidth 1 MiB, GB/s | 21.0 | **41.9** | 0.50× |", rows)

    def test_the_ratio_is_to_the_best_peer(self):
        points = tuple({"rounds_ns": rounds} for rounds in ([1, 2], [1, 15], [3, 4]))
        self.assertEqual(report.ratio(points, [2, 8, 4], is_median=True), "2.00× (2.00–3.00)")

    def test_a_yardstick_is_no_peer(self):
        results = json.loads((Path(__file__).parent / "samples/comparison-v1.json").read_text())
        bare = copy.deepcopy(results["series"][1]) | {"library": "bare"}
        bare["points"][1]["ns"] = 100
        results["series"].insert(1, bare)
        table = report.markdown(results, "first", yardsticks=["bare"])
        rows = [" ".join(row.split()) for row in table.splitlines()]
        self.assertIn("| latency 8 B, ns | **200** | 100 | 400 | 2.00× |", rows)

    def test_a_yardstick_may_lack_cases(self):
        results = json.loads((Path(__file__).parent / "samples/comparison-v1.json").read_text())
        bare = results["series"][1] | {"library": "bare"}
        bare["points"] = [point for point in bare["points"] if point["case"] == "bandwidth"]
        results["series"].insert(1, bare)
        table = report.markdown(results, "first", yardsticks=["bare"])
        rows = [" ".join(row.split()) for row in table.splitlines()]
        self.assertIn("| latency 8 B, ns | **200** | | 400 | 2.00× |", rows)
        self.assertIn("| bandwidth 1 MiB, GB/s | 21.0 | 41.9 | **41.9** | 0.50× |", rows)

    def test_rounds_give_their_median(self):
        rounds = tuple({"case": "rate", "size": 8, "ns": ns} for ns in (900, 10, 20))
        self.assertEqual(median_of_rounds(rounds)["ns"], 20)

    def test_cases_as_people_type_them(self):
        parsed = parse_measurements(["Latency:8, 4 KiB,8", "used:1M"])
        self.assertEqual(parsed, [("latency", 8), ("latency", 4096), ("used", 1 << 20)])
        for spec in ("speed", "latency:", "latency:big", "deep:0", "bandwidth:2g"):
            with self.subTest(spec), self.assertRaises(ComparisonError):
                parse_measurements([spec])

    def test_each_access_is_measured_on_both_kinds_of_window(self):
        units = {
            each: CASES[each.case].unit.name for each in parse_measurements(ONE_SIDED.headline)
        }
        for kind in ("allocated", "ordinary"):
            self.assertEqual(units[f"fetch-add-{kind}", 8], "ns")
            self.assertEqual(units[f"get-bandwidth-{kind}", 1 << 20], "GB/s")
        for spec in ("put-allocated:4", "fetch-add-ordinary:16"):
            with self.subTest(spec), self.assertRaises(ComparisonError):
                parse_measurements([spec])


class TransportCheck(unittest.TestCase):
    def test_the_wrong_path_is_refused(self):
        ours = SHARED_MEMORY.contenders[0]
        runner = Runner(ours, Stacks("dev").spinwire, machine.choose_cpus(None), {})
        with self.assertRaisesRegex(ComparisonError, "loopback carried"):
            runner.check_transport(TCP)
        other = dataclasses.replace(ours, proof=Proof("^transport tcp$"))
        with self.assertRaisesRegex(ComparisonError, "nothing matches"):
            dataclasses.replace(runner, contender=other).check_transport(SHARED_MEMORY)
