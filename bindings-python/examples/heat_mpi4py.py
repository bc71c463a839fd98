"""heat.py, written for mpi4py: mpirun -n 4 python heat_mpi4py.py"""

import numpy as np
from mpi4py import MPI  # type: ignore[import-not-found, unused-ignore]

N = 24  # the cells along a side of each rank's block

world = MPI.COMM_WORLD
width = max(n for n in range(1, world.size + 1) if world.size % n == 0 and n * n <= world.size)
row, column = divmod(world.rank, width)
u = np.zeros((N + 2, N + 2))
u[0] = 100.0 if row == 0 else 0.0
sides = [  # whether it has a neighbour, who that is, our edge, and our halo
    (row > 0, world.rank - width, u[1, 1:-1], u[0, 1:-1]),
    (world.rank + width < world.size, world.rank + width, u[-2, 1:-1], u[-1, 1:-1]),
    (column > 0, world.rank - 1, u[1:-1, 1], u[1:-1, 0]),
    (column < width - 1, world.rank + 1, u[1:-1, -2], u[1:-1, -1]),
]
steps, residual, received = 0, np.inf, np.empty(N)
while residual > 0.05:
    for exists, neighbour, edge, halo in sides:
        if exists:
            world.Sendrecv(edge.copy(), neighbour, recvbuf=received, source=neighbour)
            halo[:] = received
    new = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    residual = world.allreduce(np.abs(new - u[1:-1, 1:-1]).max(), op=MPI.MAX)
    u[1:-1, 1:-1], steps = new, steps + 1
heat = world.reduce(u[1:-1, 1:-1].sum())
if world.rank == 0:
    print(f"{steps} steps, residual {residual:.12f}, heat {heat:.6f}")
