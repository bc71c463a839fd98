"""Heat spreads over a plate that is split both ways: spinwire run -n 4 -- python heat.py"""

import numpy as np
import spinwire

N = 24  # the cells along a side of each rank's block

with spinwire.init() as ep:
    world = ep.world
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
    steps, residual = 0, np.inf
    while residual > 0.05:
        for exists, neighbour, edge, halo in sides:
            if exists:
                world.sendrecv(edge, neighbour, halo, neighbour)
        new = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        residual = world.allreduce(np.abs(new - u[1:-1, 1:-1]).max(), op="max")
        u[1:-1, 1:-1], steps = new, steps + 1
    heat = world.reduce(u[1:-1, 1:-1].sum())
    if world.rank == 0:
        print(f"{steps} steps, residual {residual:.12f}, heat {heat:.6f}")
