"""Stands in for the kubelets and the load generators of many benchmarks, in one process that uses little CPU.

Each pod is bound and ready at once. A load generator sends no request: it waits for the length of its point, and then
serves a made-up measurement. So the operator does all its usual work, and no pod does any.
"""

import asyncio
import itertools
import json
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web

from inferbench_core.measurement.protocol import LOADGEN_PORT, Assignment, LoadgenState, Progress
from inferbench_core.schema import Json
from inferbench_loadgen.service import LONG_POLL_S
from inferbench_storage.identity import BENCHMARK_LABEL, ROLE_LABEL

POD_NETWORK = "127.76."  # The integration tests use the networks above this one.
MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


@dataclass
class Loadgen:
    """This answers the operator as a load generator's pod does, and notes when each of its points began."""

    point_s: float
    stored_by_concurrency: dict[int, bytes]
    state: LoadgenState = field(default_factory=lambda: LoadgenState(ready=True))
    starts_s: list[float] = field(default_factory=list)

    @property
    def left_s(self) -> float:
        return max(self.starts_s[-1] + self.point_s - time.monotonic(), 0) if self.starts_s else 0

    @property
    def gaps_s(self) -> list[float]:
        """The seconds from the end of each point until the operator assigned the next."""
        return [later - earlier - self.point_s for earlier, later in itertools.pairwise(self.starts_s)]

    async def answer(self, request: web.Request) -> web.Response:
        match request.path:
            case "/state":
                if "wait" in request.query:
                    await asyncio.sleep(min(self.left_s, LONG_POLL_S))
                return web.json_response(text=self._read_state().model_dump_json())
            case "/target":
                self.state = self.state.replace(bound=True)
            case "/point":
                if (point := Assignment.model_validate_json(await request.read()).point) != self.state.point:
                    self.state = self.state.replace(point=point)
                    self.starts_s.append(time.monotonic())
            case "/measurement":
                assert self.state.point and self.state.point.concurrency
                return web.Response(body=self.stored_by_concurrency[self.state.point.concurrency])
            case _:
                raise web.HTTPNotFound
        return web.Response(status=202)

    def _read_state(self) -> LoadgenState:
        if not self.starts_s:
            return self.state
        left_s = self.left_s
        progress = Progress(stage="measuring", share_done=1 - left_s / self.point_s)
        return self.state.replace(busy=left_s > 0, measured=left_s == 0, progress=progress)


class Pods:
    """This runs the pods of one namespace. `loadgens` has the load generators by the names of their benchmarks."""

    def __init__(self, api: aiohttp.ClientSession, point_s: float, stored_by_concurrency: dict[int, bytes]) -> None:
        self.loadgens: dict[str, Loadgen] = defaultdict(lambda: Loadgen(point_s, stored_by_concurrency))
        self._api, self._runners = api, list[web.AppRunner]()
        self._addresses = (f"{POD_NETWORK}{number // 250}.{number % 250 + 1}" for number in itertools.count())

    async def run(self, namespace: str) -> None:
        """Start and end pods until this is cancelled."""
        path, started_uids = f"/api/v1/namespaces/{namespace}/pods", set()
        try:
            async with asyncio.TaskGroup() as tasks:
                async for pod in self._watch(path):
                    metadata = pod["metadata"]
                    if metadata["uid"] not in started_uids:
                        started_uids.add(metadata["uid"])
                        tasks.create_task(self._start(f"{path}/{metadata['name']}", pod))
                    elif "deletionTimestamp" in metadata and pod["status"]["phase"] == "Running":
                        tasks.create_task(self._end(f"{path}/{metadata['name']}"))
        finally:
            await asyncio.gather(*(runner.cleanup() for runner in self._runners))

    async def _watch(self, path: str) -> AsyncIterator[Json]:
        """Yield each pod whenever it changes. A busy API server may end a watch, and the next one lists all pods."""
        while True:
            async with self._api.get(path, params={"watch": "1"}, raise_for_status=True) as events:
                async for line in events.content:
                    if (event := json.loads(line))["type"] != "ERROR":
                        yield event["object"]
            await asyncio.sleep(0.1)

    async def _start(self, path: str, pod: Json) -> None:
        address, metadata = next(self._addresses), pod["metadata"]
        if metadata["labels"][ROLE_LABEL] == "loadgen":
            application = web.Application()
            application.router.add_route("*", "/{path}", self.loadgens[metadata["labels"][BENCHMARK_LABEL]].answer)
            self._runners.append(runner := web.AppRunner(application, access_log=None, shutdown_timeout=1))
            await runner.setup()
            await web.TCPSite(runner, address, LOADGEN_PORT).start()
        binding = {"metadata": {"name": metadata["name"]}, "target": {"name": "node"}}
        await self._call("POST", f"{path}/binding", json=binding)
        container = {"name": pod["spec"]["containers"][0]["name"], "state": {"running": {}}, "ready": True}
        status = {
            "phase": "Running",
            "podIP": address,
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [container],
        }
        await self._call("PATCH", f"{path}/status", json={"status": status}, headers=MERGE)

    async def _end(self, path: str) -> None:
        await self._call("PATCH", f"{path}/status", json={"status": {"phase": "Failed"}}, headers=MERGE)
        await self._call("DELETE", f"{path}?gracePeriodSeconds=0")

    async def _call(self, method: str, path: str, json: Json | None = None, headers: Json | None = None) -> None:
        async with self._api.request(method, path, json=json, headers=headers) as response:
            if response.status != 404:  # The pod may be gone already.
                response.raise_for_status()


def connect(kubeconfig: Path) -> aiohttp.ClientSession:
    config = yaml.safe_load(kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]
    return aiohttp.ClientSession(
        server["server"],
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=server["certificate-authority"])),
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        timeout=aiohttp.ClientTimeout(),
    )
