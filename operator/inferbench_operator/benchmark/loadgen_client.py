"""Calls a load generator pod.

The pod runs in the user's namespace, so its replies are limited in size and validated.
"""

from dataclasses import dataclass
from typing import TypeVar

import httpx

from inferbench_core.comparison.baseline import Reference
from inferbench_core.failures.engine_log import MAX_LOG_BYTES
from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.measurement.protocol import Assignment, Closing, EndSignal, LoadgenState, LogText, Signal, Target
from inferbench_core.schema import Model
from inferbench_storage.config_maps import MAX_REFERENCE_BYTES

M = TypeVar("M", bound=Model)

MAX_STATE_BYTES = 16_384


class LoadgenCallError(Exception):
    pass


class ReplyTooLargeError(LoadgenCallError):
    pass


@dataclass(frozen=True)
class LoadgenClient:
    http: httpx.AsyncClient
    url: str
    token: str

    async def state(self, wait: bool = False) -> LoadgenState:
        return await self._get(LoadgenState, "/state?wait" if wait else "/state", MAX_STATE_BYTES)

    async def baseline(self) -> Reference:
        return await self._get(Reference, "/baseline", MAX_REFERENCE_BYTES)

    async def bind(self, target: Target) -> None:
        await self._call("PUT", "/target", MAX_STATE_BYTES, target)

    async def start(self, assignment: Assignment) -> None:
        await self._call("PUT", "/point", MAX_STATE_BYTES, assignment)

    async def signal(self, signal: Signal) -> None:
        await self._call("PUT", "/signal", MAX_STATE_BYTES, signal)

    async def end(self, signal: EndSignal) -> None:
        await self._call("PUT", "/end", MAX_STATE_BYTES, signal)

    async def measurement(self, max_bytes: int) -> bytes:
        try:
            return await self._call("GET", "/measurement", max_bytes)
        except ReplyTooLargeError:
            raise MeasurementError(f"a measurement is larger than the {max_bytes:,} bytes its plan allows") from None

    async def flush(self) -> None:
        await self._call("PUT", "/parts", MAX_STATE_BYTES)

    async def close(self, closing: Closing) -> None:
        await self._call("PUT", "/archive", MAX_STATE_BYTES, closing)

    async def redact(self, lines: list[str]) -> list[str]:
        content = await self._call("POST", "/redaction", 8 * MAX_LOG_BYTES, LogText(text="\n".join(lines)))
        if len(shown := content.decode(errors="replace").split("\n")) != len(lines):
            raise LoadgenCallError("/redaction: the reply has a different number of lines than the log")
        return shown

    async def _get(self, model: type[M], path: str, max_bytes: int) -> M:
        content = await self._call("GET", path, max_bytes)
        try:
            return model.model_validate_json(content)
        except ValueError as error:
            raise LoadgenCallError(f"{path}: the reply is not in a load generator's format") from error

    async def _call(self, method: str, path: str, max_bytes: int, body: Model | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {self.token}"}
        sent, content = body.model_dump_json() if body else None, bytearray()
        try:
            async with self.http.stream(method, self.url + path, headers=headers, content=sent) as response:
                async for data in response.raise_for_status().aiter_raw():
                    content += data
                    if len(content) > max_bytes:
                        raise ReplyTooLargeError(f"{path}: the reply is larger than {max_bytes:,} bytes")
        except httpx.HTTPError as error:
            raise LoadgenCallError(f"{path}: {error!r}") from error
        return bytes(content)
