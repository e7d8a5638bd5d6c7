"""`serve PATH` echoes WebSocket messages. `ask URL` sends each line of its input, and prints the echo."""

import asyncio
import sys

import websockets


async def echo(socket):
    async for message in socket:
        await socket.send(message)


async def main(role, where):
    if role == "serve":
        async with websockets.unix_serve(echo, where):
            await asyncio.Future()
    async with websockets.connect(where) as socket:
        for line in sys.stdin:
            await socket.send(line * 20000)
            assert await socket.recv() == line * 20000
            print(line, end="", flush=True)


asyncio.run(main(*sys.argv[1:]))
