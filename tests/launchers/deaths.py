"""With no word from a launcher, a receive from any source hears of each death, and no close."""

import contextlib
import subprocess
from pathlib import Path

from harness import MEMBER, WORK, await_true, by_hand, finish, free_port, fresh_home, named, on_host


class Job:
    """Each rank joins, and makes no call until it is let go. It then does its deed, or closes."""

    def __init__(self, size, hosts, deeds, home, wrapper, first_host):
        self.flags = WORK / f"flags-{free_port()}"
        self.flags.mkdir()
        self.ranks = [
            by_hand(
                rank,
                size,
                [
                    *on_host(first_host + rank * hosts // size),
                    *wrapper,
                    *MEMBER,
                    "act",
                    *deeds.get(rank, "close").split(),
                ],
                HOME=home,
                AFTER=self.flags / str(rank),
            )
            for rank in range(size)
        ]
        assert all(rank.stdout.readline() == "joined\n" for rank in self.ranks)

    def release(self, *ranks):
        for rank in ranks:
            (self.flags / str(rank)).touch()

    def end(self, *ranks):
        self.release(*ranks)
        for rank in ranks:
            self.ranks[rank].wait()

    def losses(self, rank):
        status, output, _ = end = finish(self.ranks[rank])
        assert status == 0, end
        return sorted(int(line.split()[1]) for line in output.splitlines())


@contextlib.contextmanager
def job(size, hosts, deeds, wrapper=(), first_host=0):
    with fresh_home() as home:
        started = Job(size, hosts, deeds, home, wrapper, first_host)
        try:
            yield started
        finally:
            for rank in started.ranks:
                rank.kill()
                rank.wait()


def in_a_small_job_while_all_others_compute():
    with job(8, 2, {0: "hear 2", 4: "die", 5: "abort"}) as ranks:
        ranks.end(4, 5, 3)
        ranks.release(0)
        assert ranks.losses(0) == [4, 5]


def far_ranks_are_told_by_one_neighbour():
    with job(24, 2, {0: "hear 2", 5: "hear 2", 11: "hear 2", 12: "die", 13: "die"}) as ranks:
        ranks.release(0, 11)
        ranks.end(12, 13)
        assert ranks.losses(0) == ranks.losses(11) == [12, 13]
        # It was computing when it was told.
        ranks.release(5)
        assert ranks.losses(5) == [12, 13]


def after_all_its_neighbours_have_closed():
    """Nobody watches it when it dies, and rank 0 is computing all the while."""
    with job(24, 2, {0: "hear 1", 12: "die"}) as ranks:
        ranks.end(*(rank for rank in range(1, 24) if rank != 12))
        ranks.end(12)
        ranks.release(0)
        assert ranks.losses(0) == [12]


def closes_in_any_order_are_no_loss():
    with job(24, 2, {0: "hear 0", 13: "hear 0"}) as ranks:
        ranks.release(0)
        for rank in (1, 2, 3, 12, 11, 10, 23):
            ranks.end(rank)
        ranks.end(*range(4, 10), *range(14, 23))
        ranks.release(13)
        assert ranks.losses(0) == ranks.losses(13) == []


def where_the_first_network_drops_every_packet():
    for host in (0, 1):
        script = "ip link add void0 up type veth peer name void1; ip link set void1 up;"
        script += f"ip address add 10.79.0.{host + 1}/24 dev void0;"
        script += f"ip neighbour add 10.79.0.{2 - host} lladdr 02:00:00:00:00:09 dev void0"
        subprocess.run([*on_host(host + 2), "sh", "-ec", script], check=True)
    settings = ["env", "SPINWIRE_INTERFACE=void0,eth0", "SPINWIRE_CONNECT_TIMEOUT=3s"]
    with job(6, 2, {0: "hear 1", 3: "die"}, settings, first_host=2) as ranks:
        ranks.release(0)
        ranks.end(1, 2, 4, 5, 3)
        assert ranks.losses(0) == [3]


def is_asleep(process):
    return Path(f"/proc/{process.pid}/stat").read_text().split()[2] == "S"


def among_many_ranks_on_one_host():
    with job(128, 1, {0: "hear 1", 100: "die"}) as ranks:
        ranks.release(0)
        ranks.end(*range(1, 100), *range(101, 128))
        # It is too far ahead for rank 0 to judge, unless that has begun to watch it.
        await_true(lambda: is_asleep(ranks.ranks[0]))
        ranks.end(100)
        assert ranks.losses(0) == [100]


CHECKS = named(
    "deaths",
    in_a_small_job_while_all_others_compute,
    far_ranks_are_told_by_one_neighbour,
    after_all_its_neighbours_have_closed,
    closes_in_any_order_are_no_loss,
    where_the_first_network_drops_every_packet,
    among_many_ranks_on_one_host,
)
