"""One process of the load client. It runs in an inner helper, so it ends when the controller is gone."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import random
import resource
import time
from typing import TYPE_CHECKING

from fleet.remote.channel import inner
from fleet.remote.measure.prompts import canary, request_for
from fleet.remote.measure.request import send
from fleet.remote.work import work

if TYPE_CHECKING:
    from fleet.remote.measure.types import Load, Prompts, Purpose, Report, Result, Target

REPORT_SECONDS = 0.1


@work("counting its cores")
def cores() -> int:
    return len(os.sched_getaffinity(0))


@work("waiting for an answer", limit=None)
def ask_once(target: Target, prompts: Prompts, number: int, which_canary: int | None, salt: str) -> Result:
    request = request_for(prompts, number, 0) if which_canary is None else canary(prompts, which_canary, number)
    return asyncio.run(send(target, request._replace(tokens=prompts["output_len"], salt=salt), "load"))


@work("making load", limit=None)
def run(target: Target, prompts: Prompts, load: Load) -> None:
    """Asks the controller with each report whether to go on. After a no, it lets its requests finish."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each request has a socket
    asyncio.run(_Worker(target, prompts, load).run())


class _Worker:
    def __init__(self, target: Target, prompts: Prompts, load: Load) -> None:
        self.target, self.prompts, self.load = target, prompts, load
        self.numbers = itertools.count(load["worker"], load["workers"])
        self.clients = range(load["worker"], load["concurrency"] or 0, load["workers"])
        self.random = random.Random(f"{prompts['seed']} {load['worker']}")
        self.results: list[Result] = []
        self.in_flight: dict[int, float] = {}  # when each was sent
        self.warming_up = len(self.clients)
        self.next_arrival = 0.0
        self.goes_on = True

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        sending = asyncio.gather(*([self._client(client) for client in self.clients] or [self._open_loop()]))
        while True:
            began, cpu = time.monotonic(), time.process_time()
            await asyncio.sleep(REPORT_SECONDS)
            seconds, is_last = time.monotonic() - began, sending.done()
            report = self._report(busy=(time.process_time() - cpu) / seconds, lag=seconds - REPORT_SECONDS)
            self.goes_on = await loop.run_in_executor(None, inner.ask, report)
            if is_last:
                await sending  # raises what a client raised
                return

    def _report(self, busy: float, lag: float) -> Report:
        results, self.results = self.results, []
        return {
            "now": time.monotonic(),
            "results": results,
            "warming_up": self.warming_up > 0,
            "oldest": min(self.in_flight.values(), default=None),
            "busy": busy,
            "lag": lag,
        }

    async def _client(self, client: int) -> None:
        """Each warm-up has another length. Otherwise the clients would send all their later requests together too."""
        share = (client + 1) / (self.load["concurrency"] or 1)
        await self._send(client, "warm-up", share=share)
        self.warming_up -= 1
        while self.goes_on:
            if self.load["rate"]:
                await self._wait_for_arrival(not_before=time.monotonic())
            if self.goes_on:
                await self._send(client, "load")

    async def _open_loop(self) -> None:
        """Requests arrive at random times, however many are unanswered. Those before the first answer warm up."""
        self.next_arrival, self.warming_up = time.monotonic(), 1
        requests = []
        while True:
            due = await self._wait_for_arrival(not_before=0)
            if not self.goes_on:
                break
            requests.append(asyncio.ensure_future(self._arrive(due)))
        await asyncio.gather(*requests)

    async def _arrive(self, due: float) -> None:
        await self._send(0, "warm-up" if self.warming_up else "load", due)
        self.warming_up = 0

    async def _wait_for_arrival(self, not_before: float) -> float:
        gap = self.random.expovariate((self.load["rate"] or 1) / self.load["workers"])
        due = self.next_arrival = max(self.next_arrival + gap, not_before)
        while self.goes_on and time.monotonic() < due:
            await asyncio.sleep(min(due - time.monotonic(), REPORT_SECONDS))
        return due

    async def _send(self, client: int, purpose: Purpose, due: float | None = None, share: float = 1) -> None:
        number = next(self.numbers)
        request = request_for(self.prompts, number, client)
        if share < 1:
            request = request._replace(tokens=math.ceil(request.tokens * share), code="")
        self.in_flight[number] = due or time.monotonic()
        result = await send(self.target, request, purpose, due)
        del self.in_flight[number]
        self.results.append(result)
        if result["problem"]:
            await asyncio.sleep(REPORT_SECONDS)  # a server that refuses at once must not be flooded
