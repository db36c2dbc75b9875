"""Reads from the API server. It blocks, unlike the operator's client, so that it also works in a notebook's loop."""

import functools
import json
import os
from pathlib import Path
from typing import NamedTuple

import yaml
from kubernetes import client, config
from urllib3.exceptions import HTTPError

from inferbench_cli.inputs import BadInputError
from inferbench_cli.sources.source import AwayError
from inferbench_core.schema import Json
from inferbench_loadgen.errors import describe

TIMEOUT_S = 30
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Namespace(NamedTuple):
    server: client.ApiClient
    name: str

    def get(self, api: str, collection: str, **query: str) -> Json | None:
        """None if there is no such thing."""
        path, headers = f"/{api}/namespaces/{self.name}/{collection}", {"Accept": "application/json"}
        try:
            request = self.server.param_serialize(
                "GET", path, None, list(query.items()), headers, auth_settings=["BearerToken"]
            )
            response = self.server.call_api(*request, _request_timeout=TIMEOUT_S)
            content = response.read()
            if response.status == 404:
                return None
            if response.status < 300:
                return dict(json.loads(content))
            is_json = "json" in response.headers.get("Content-Type", "")
            why = json.loads(content)["message"] if is_json else response.reason
        except (HTTPError, OSError, ValueError, KeyError, client.ApiException) as error:
            cause = describe(getattr(error, "reason", None) or error)
            raise AwayError(f"the cluster at {self.server.configuration.host} does not answer: {cause}") from None
        kind = AwayError if response.status == 429 or response.status >= 500 else BadInputError
        raise kind(f"the cluster answers {response.status}: {why}")

    def find(self, api: str, plural: str, labels: dict[str, str]) -> list[Json]:
        found = self.get(api, plural, labelSelector=",".join(f"{key}={value}" for key, value in labels.items()))
        return list((found or {}).get("items") or [])


@functools.cache
def connect(kubeconfig: str | None, context: str | None, namespace: str | None) -> Namespace:
    """As kubectl does: by the kubeconfig or, in a pod that has none, by its service account."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    has_file = any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep))
    settings = client.Configuration(retries=0)
    try:
        if not (has_file or kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
            return Namespace(client.ApiClient(settings), namespace or OWN_NAMESPACE.read_text().strip())
        if not has_file:
            raise BadInputError(f"there is no kubeconfig at {paths}; set KUBECONFIG, or add --kubeconfig")
        merged = config.kube_config.KubeConfigMerger(paths).config
        loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        loader.load_and_set(settings)
    except (config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError) as error:
        raise BadInputError(f"cannot use the kubeconfig {paths}: {describe(error)}") from None
    own = loader.current_context["context"].get("namespace")
    return Namespace(client.ApiClient(settings), namespace or own or "default")
