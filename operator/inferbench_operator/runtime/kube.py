"""Calls the API server with plain JSON, because the client's typed classes would triple the operator's memory."""

import asyncio
import json
import os
from collections.abc import Awaitable, Iterable
from typing import Self, TypeVar

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient

from inferbench_core.deployment import dra
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import API_VERSION, KIND, PLURAL
from inferbench_core.spec.suite_spec import SUITE_KIND, SUITE_PLURAL

T = TypeVar("T")

TIMEOUT_S = 30
REFUSED_STATUSES = (400, 403, 413, 422)
LOG_LIMITS = {"tailLines": 5000, "limitBytes": 8 << 20}
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_COLLECTIONS = {
    "ConfigMap": ("api/v1", "configmaps"),
    "Event": ("api/v1", "events"),
    "Job": ("apis/batch/v1", "jobs"),
    "Node": ("api/v1", "nodes"),
    "Pod": ("api/v1", "pods"),
    "PodMetrics": ("apis/metrics.k8s.io/v1beta1", "pods"),
    "ResourceClaim": (f"apis/{dra.API_VERSION}", "resourceclaims"),
    "ResourceClaimTemplate": (f"apis/{dra.API_VERSION}", "resourceclaimtemplates"),
    "ResourceSlice": (f"apis/{dra.API_VERSION}", "resourceslices"),
    "Service": ("api/v1", "services"),
    KIND: (f"apis/{API_VERSION}", PLURAL),
    SUITE_KIND: (f"apis/{API_VERSION}", SUITE_PLURAL),
}


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    def __init__(self, client: ApiClient) -> None:
        self._client = client

    @classmethod
    async def connect(cls) -> Self:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config()
        else:
            await config.load_kube_config()
        return cls(ApiClient())

    async def close(self) -> None:
        await self._client.close()

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        try:
            return await self._call("GET", f"{_path(kind, namespace)}/{name}")
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def read(self, api_version: str, plural: str, namespace: str, name: str) -> Json:
        """Return a resource of any API group. Unlike `get`, this raises ApiError if there is none."""
        return await self._call("GET", f"/apis/{api_version}/namespaces/{namespace}/{plural}/{name}")

    async def find(
        self,
        kind: str,
        namespace: str | None,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        not_older_than: int = 0,
    ) -> list[Json]:
        """List the current resources. If `not_older_than` gives a resource version, a cached list that new will do."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        if not_older_than:
            query |= {"resourceVersion": str(not_older_than), "resourceVersionMatch": "NotOlderThan"}
        found = await self._call("GET", _path(kind, namespace), query, accept=METADATA_ONLY if metadata_only else None)
        return [item | {"kind": kind} for item in found["items"] or []]

    async def log(self, namespace: str, pod: str, container: str) -> bytes:
        """Return the end of a container's log, or nothing if the kubelet does not give it. No run waits for a log."""
        try:
            return await self._fetch(
                "GET", f"{_path('Pod', namespace)}/{pod}/log", {"container": container} | LOG_LIMITS
            )
        except (ApiError, aiohttp.ClientError, TimeoutError):
            return b""

    async def create(self, manifest: Json) -> Json:
        """Create the resource, and return it. A misspelt field is refused, as it would otherwise be dropped."""
        path = _path(manifest["kind"], manifest["metadata"]["namespace"])
        return await self._call("POST", path, {"fieldValidation": "Strict"}, manifest)

    async def replace(self, resource: Json) -> None:
        """Replace the resource. This fails with a conflict if it has changed since it was read."""
        await self._call("PUT", _path_of(resource), {"fieldValidation": "Strict"}, resource)

    async def delete(self, child: Json) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": child["metadata"]["uid"]}}
        try:
            await self._call("DELETE", _path_of(child), body=options)
        except ApiError as error:
            if error.status != 404:
                raise

    async def write_status(self, resource: Json, status: Json) -> Json:
        """Replace the status, and return the resource. This fails with a conflict if that changed since it was read."""
        return await self._call("PUT", _path_of(resource) + "/status", body=resource | {"status": status})

    async def _call(
        self, method: str, path: str, query: Json | None = None, body: Json | None = None, accept: str | None = None
    ) -> Json:
        return dict(json.loads(await self._fetch(method, path, query, body, accept)))

    async def _fetch(
        self, method: str, path: str, query: Json | None = None, body: Json | None = None, accept: str | None = None
    ) -> bytes:
        headers = {"Accept": accept or "application/json", "User-Agent": "inferbench"}
        request = await self._client.param_serialize(
            method, path, None, list((query or {}).items()), headers, body, auth_settings=["BearerToken"]
        )
        response = await self._client.call_api(*request, _request_timeout=TIMEOUT_S)
        content = await response.read()
        if response.status >= 300:
            is_json = "json" in response.headers.get("Content-Type", "")
            raise ApiError(response.status, json.loads(content)["message"] if is_json else response.reason)
        return bytes(content)


async def gather_all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Make the calls side by side, and let all of them end before raising an error, so that none outlives its pass.

    A refusal is raised before any other error, because the status reports it.
    """
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    if errors := [each for each in outcomes if isinstance(each, BaseException)]:
        raise next(
            (each for each in errors if isinstance(each, ApiError) and each.status in REFUSED_STATUSES), errors[0]
        )
    return [each for each in outcomes if not isinstance(each, BaseException)]


def _path(kind: str, namespace: str | None) -> str:
    api, plural = _COLLECTIONS[kind]
    return f"/{api}/namespaces/{namespace}/{plural}" if namespace else f"/{api}/{plural}"


def _path_of(resource: Json) -> str:
    return f"{_path(resource['kind'], resource['metadata']['namespace'])}/{resource['metadata']['name']}"
