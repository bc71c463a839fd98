"""An asyncio server that compresses what its clients send, with a task each: python server.py"""

import asyncio
import multiprocessing
import zlib

import spinwire
from spinwire.aio import AsyncEndpoint

CLIENTS = 3


def client(address: spinwire.Address) -> None:
    with spinwire.standalone() as ep:
        server = ep.connect(address)
        for tag, repeats in enumerate((1, 1_000, 200_000)):
            text = b"spin, wire! " * repeats
            ep.send(text, server, tag)
            if zlib.decompress(ep.recv(server, tag).data) != text:
                raise SystemExit("the reply is wrong")


async def serve(ep: AsyncEndpoint, rank: int) -> int:
    """Answers one client until it goes, and counts the answers."""
    answers = 0
    try:
        while True:
            request = await ep.recv(rank)
            reply = await asyncio.to_thread(zlib.compress, request.data)
            await ep.send(reply, rank, request.tag)
            answers += 1
    except spinwire.PeerLostError:
        return answers


async def main() -> None:
    async with AsyncEndpoint(spinwire.standalone()) as ep:
        spawn = multiprocessing.get_context("spawn")
        clients = [
            spawn.Process(target=client, args=(ep.endpoint.address(),)) for _ in range(CLIENTS)
        ]
        for process in clients:
            process.start()
        sessions: list[asyncio.Task[int]] = []
        async with asyncio.TaskGroup() as group:
            while len(sessions) < CLIENTS:
                event = await ep.peer_event()
                if event.kind == "connected":
                    sessions.append(group.create_task(serve(ep, event.rank)))
    for process in clients:
        process.join()
    print(f"answered {sum(session.result() for session in sessions)} requests of {CLIENTS} clients")


if __name__ == "__main__":
    asyncio.run(main())
