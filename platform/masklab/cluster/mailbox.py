"""Queues between a crew's workers and the process that leads them."""

import asyncio
from collections import defaultdict
from typing import Any

LEADER = -1  # the other addresses are ranks


class Mailbox:
    """An actor. This module imports nothing heavy, so that it starts at once."""

    def __init__(self) -> None:
        self._queues: dict[int, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def post(self, addresses: list[int], message: Any) -> None:
        for address in addresses:
            self._queues[address].put_nowait(message)

    async def take(self, address: int) -> Any:
        return await self._queues[address].get()
