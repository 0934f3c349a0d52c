"""A load generator for a server on loopback. It shares the server's cores, so it does as little as it can."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import httpx


@dataclass
class Reply:
    started: float
    seconds: float
    #: 0 if the connection was lost.
    status: int
    body: bytes


def encoded(path: str, **content: object) -> bytes:
    """A whole POST request, from httpx's arguments."""
    request = httpx.Request("POST", f"http://127.0.0.1{path}", **content)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + request.read()


async def _exchange(connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], request: bytes) -> Reply:
    (reader, writer), started = connection, time.monotonic()
    try:
        writer.write(request)
        async with asyncio.timeout(60):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
            body = await (reader.readexactly(int(length[1])) if length else reader.readuntil(b"0\r\n\r\n"))
        return Reply(started, time.monotonic() - started, int(head[9:12]), body)
    except (OSError, EOFError):
        return Reply(started, time.monotonic() - started, 0, b"")


def steady(port: int, requests: Sequence[bytes], clients: int, done: Callable[[list[Reply]], bool]) -> list[Reply]:
    """Each client sends its next request once it has its last answer, until the replies so far are `done`."""
    replies, supply = list[Reply](), itertools.cycle(requests)

    async def client() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        while not done(replies):
            replies.append(reply := await _exchange(connection, next(supply)))
            if not reply.status:
                connection = await asyncio.open_connection("127.0.0.1", port)
        connection[1].close()

    async def main() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(main())
    return replies


def for_seconds(seconds: float) -> Callable[[list[Reply]], bool]:
    end = time.monotonic() + seconds
    return lambda replies: time.monotonic() > end


def at_rate(port: int, requests: Sequence[bytes], rate: float, seconds: float) -> list[Reply]:
    """So many requests a second, however slowly they are answered."""
    idle = []

    async def one(request: bytes) -> Reply:
        connection = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        reply = await _exchange(connection, request)
        idle.append(connection) if reply.status else connection[1].close()
        return reply

    async def main() -> list[Reply]:
        began, sent = time.monotonic(), []
        for number, request in zip(range(int(rate * seconds)), itertools.cycle(requests)):
            await asyncio.sleep(began + number / rate - time.monotonic())
            sent.append(asyncio.create_task(one(request)))
        replies = await asyncio.gather(*sent)
        for _, writer in idle:
            writer.close()
        return replies

    return asyncio.run(main())
