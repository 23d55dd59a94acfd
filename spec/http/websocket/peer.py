# Python's websockets as the other end. With a URL it is a client that checks an echo server.
# Without one it prints its port, and echoes for one client.
import asyncio
import sys

import websockets


async def client(url):
    async with websockets.connect(url, subprotocols=["old", "chat"], max_size=None) as ws:
        for message in ["", "é€😀", b"\x00\xff", "é" * 70000, bytes(range(256)) * 8192]:
            await ws.send(message)
            assert await ws.recv() == message
        await ws.send(["in ", "three ", "parts"])
        assert await ws.recv() == "in three parts"
        await (await ws.ping(b"there?"))
        await ws.close(4000, "done")
        print(ws.subprotocol, ws.close_code)


async def server():
    ended = asyncio.Event()

    async def echo(ws, *_):
        await (await ws.ping(b"there?"))
        await ws.send(["in ", "three ", "parts"])
        try:
            async for message in ws:
                await ws.send(message)
        except websockets.ConnectionClosed:
            pass
        print(ws.close_code, ws.close_reason)
        ended.set()

    async with websockets.serve(echo, "127.0.0.1", 0, subprotocols=["chat"], max_size=None) as s:
        print(s.sockets[0].getsockname()[1], flush=True)
        await ended.wait()


asyncio.run(client(sys.argv[1]) if sys.argv[1:] else server())
