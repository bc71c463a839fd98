"""Heat spreads over a grid that is split by rows: spinwire run -n 4 -- python halo.py"""

from typing import TypeAlias

import numpy as np
import spinwire
from numpy.typing import NDArray

ROWS, COLUMNS, STEPS = 96, 2048, 50
HALO, RESULT = 1, 2

Grid: TypeAlias = NDArray[np.float64]


def relax(grid: Grid) -> None:
    """One Jacobi step. The outermost cells stay as they are."""
    grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def rows_of(rank: int, size: int) -> slice:
    return slice(1 + ROWS * rank // size, 1 + ROWS * (rank + 1) // size)


def exchange_halos(ep: spinwire.Endpoint, block: Grid) -> None:
    requests = []
    for neighbour, halo, edge in ((ep.rank - 1, 0, 1), (ep.rank + 1, -1, -2)):
        if 0 <= neighbour < ep.size:
            requests.append(ep.irecv(block[halo], neighbour, HALO))
            requests.append(ep.isend(block[edge], neighbour, HALO))
    ep.wait_all(requests)


def main() -> None:
    start = np.random.default_rng(1).random((ROWS + 2, COLUMNS))
    with spinwire.init() as ep:
        own = rows_of(ep.rank, ep.size)
        block = start[own.start - 1 : own.stop + 1].copy()
        for _ in range(STEPS):
            exchange_halos(ep, block)
            relax(block)
        if ep.rank != 0:
            ep.send(block[1:-1], 0, RESULT)
            return
        whole = start.copy()
        whole[own] = block[1:-1]
        for rank in range(1, ep.size):
            ep.recv_into(whole[rows_of(rank, ep.size)], rank, RESULT)

        for _ in range(STEPS):
            relax(start)
        if not np.array_equal(whole, start):
            raise SystemExit("the result differs from the serial one")
        print(f"{ep.size} ranks match the serial result")


if __name__ == "__main__":
    main()
