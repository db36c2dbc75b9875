"""This module defines the section of a spec that describes a server which is already running."""

import ipaddress
import re
from typing import Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field

from inferbench_core.schema import Rule, SpecSection, matches
from inferbench_core.spec.engine_spec import KeyReference, ObjectReference
from inferbench_core.spec.gpu_spec import Labels
from inferbench_core.spec.scenario_spec import RESERVED_HEADERS, HeaderName, refuse_headers

URL = r"https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[-A-Za-z0-9._~%:@+=,/]*)?"
RESOURCE_GROUPS = {
    "Deployment": "apps",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io",
    "LLMInferenceService": "serving.kserve.io",
    "InferenceService": "serving.kserve.io",
    "DynamoGraphDeployment": "nvidia.com",
}


def has_valid_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if re.fullmatch("[0-9.]+", parts.hostname or ""):
            ipaddress.ip_address(parts.hostname or "")
        return parts.port != 0
    except ValueError:
        return False


class Header(SpecSection):
    name: Annotated[HeaderName, refuse_headers(RESERVED_HEADERS, "remove it")]
    """The header's name."""
    value: Annotated[str, Field(max_length=4096), matches("[ -~]*", "must be one line of printable ASCII")]
    """The header's value. Anyone who may read the benchmark can see it, so it should not be a secret."""


class ServingResource(ObjectReference):
    api_version: Annotated[
        str, Field(max_length=317), matches(r"[-.a-z0-9]+/v[a-z0-9]+", "must be a group and a version, such as apps/v1")
    ]
    """The resource's `apiVersion`, such as `apps/v1`."""
    kind: Literal["Deployment", "LeaderWorkerSet", "LLMInferenceService", "InferenceService", "DynamoGraphDeployment"]
    """The resource's kind. `LLMInferenceService` and `InferenceService` are KServe's."""

    rules: ClassVar = [
        Rule(
            f"self.apiVersion.startsWith({RESOURCE_GROUPS}[self.kind] + '/')",
            lambda resource: resource.api_version.startswith(f"{RESOURCE_GROUPS[resource.kind]}/"),
            "apiVersion must have the group of its kind: "
            + ", ".join(f"{group} for {kind}" for kind, group in RESOURCE_GROUPS.items()),
        )
    ]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Endpoint(SpecSection):
    url: Annotated[
        str,
        Field(max_length=1024),
        matches(
            URL + r"(\?api-version=[-.A-Za-z0-9]{1,40})?",
            "must be a base URL such as http://llm.default:8000/v1, with no password, and no query but Azure's "
            "api-version",
        ),
        Rule(
            "!self.matches('/completions/?([?]|$)')",
            lambda url: not url.partition("?")[0].removesuffix("/").endswith("/completions"),
            "must be a base URL: remove /chat/completions or /completions, which inferbench adds according to the "
            "scenario's field api",
        ),
        Rule(None, has_valid_address, "has an IP address or a port that cannot exist"),
    ]
    """The base URL of an OpenAI-compatible server, with or without `/v1`. Gemini's `/v1beta/openai` and Azure's
    `/openai/deployments/NAME?api-version=VERSION` are used as they are."""
    api_key_secret: KeyReference | None = None
    """The key of a Secret that holds the server's API key, which is sent as a bearer token. An Azure deployment also
    gets it as `api-key`. `inferbench run` reads `INFERBENCH_API_KEY` instead."""
    ca_config_map: KeyReference | None = None
    """The key of a ConfigMap that holds the PEM certificates to trust for this server, instead of the system's."""
    headers: Annotated[list[Header], Field(max_length=16)] = []
    """More HTTP headers to send with each request."""
    pod_selector: Labels = {}
    """The labels of the server's pods, in the benchmark's namespace. If they are given, those pods' GPUs and
    metrics are sampled, and `perPod` sends the load to them."""
    resource: ServingResource | None = None
    """The resource that deploys the server. The run waits until it has rolled out, and finds the server's pods from
    it. The chart's value `rbac.readKinds` must name its kind."""
    per_pod: bool = False
    """Spreads the load evenly over the server's pods, past the Service in `url`. It needs `resource` or
    `podSelector`."""
    pod_port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    """The port at which each of the server's pods serves the API and its metrics. Default: the container port that is
    named `http` or is the only one, else the port of `url`."""

    rules: ClassVar = [
        Rule(
            "!has(self.caConfigMap) || self.url.startsWith('https://')",
            lambda endpoint: not endpoint.ca_config_map or endpoint.url.startswith("https://"),
            "endpoint.caConfigMap needs an endpoint.url that starts with https://",
        ),
        Rule(
            "!(has(self.perPod) && self.perPod || has(self.podPort))"
            " || has(self.resource) || has(self.podSelector) && size(self.podSelector) > 0",
            lambda endpoint: endpoint.has_pods or not (endpoint.per_pod or endpoint.pod_port),
            "endpoint.perPod and endpoint.podPort need the server's pods: add endpoint.resource or "
            "endpoint.podSelector",
        ),
    ]

    @property
    def has_pods(self) -> bool:
        """Return whether the spec says how to find the server's pods."""
        return bool(self.pod_selector or self.resource)

    @property
    def ca_location(self) -> str | None:
        return f"configmap://{self.ca_config_map.name}/{self.ca_config_map.key}" if self.ca_config_map else None
