"""Asks a server which model it serves."""

import contextlib
import os
from collections.abc import Iterator

import httpx

from inferbench_cli.inputs import BadInputError
from inferbench_core.engines.adapter import API_KEY_VARIABLE
from inferbench_core.failures.errors import RunError, describe
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_loadgen.server.access import read_access
from inferbench_loadgen.server.client import CLOSE, contact
from inferbench_loadgen.server.liveness import KEY_STATUSES
from inferbench_loadgen.server.routes import api_url

MAX_LISTED_MODELS = 20


def find_model(spec: Spec) -> str:
    """Return the one model that the spec's endpoint serves. Raise BadInputError if it does not list exactly one."""
    assert spec.endpoint
    url = api_url(spec.endpoint.url, "/v1/models")
    try:
        with _connect(spec) as client:
            response = client.get(url, headers=CLOSE)
    except httpx.HTTPError as error:
        raise BadInputError(f"{url} does not answer: {describe(error)}") from None
    return choose_model(url, response, has_key=bool(spec.api_key_secret))


def check_answers(spec: Spec) -> None:
    """Raise BadInputError if the spec's endpoint does not answer."""
    with _connect(spec):
        pass


@contextlib.contextmanager
def _connect(spec: Spec) -> Iterator[httpx.Client]:
    assert spec.endpoint
    try:
        servers = contact(spec.endpoint.url, read_access(spec, {}, os.environ))
    except RunError as error:
        raise BadInputError(f"{error.failure.message}\n{_advise(error)}") from None
    try:
        yield servers[0].client
    finally:
        for server in servers:
            server.client.close()


def choose_model(url: str, response: httpx.Response, has_key: bool) -> str:
    """Return the one model in the answer of a server's list of models."""
    status = response.status_code
    if status in KEY_STATUSES:
        remedy = f"it refuses the key in {API_KEY_VARIABLE}" if has_key else f"put its API key in {API_KEY_VARIABLE}"
        raise BadInputError(f"{url} answers with status {status}: {remedy}")
    if response.has_redirect_location:
        raise BadInputError(f"{url} redirects to {response.headers['location']}; give that address as --url")
    if response.is_server_error:
        raise BadInputError(f"{url} answers with status {status}; if the server is still loading, try again later")
    if not response.is_success or (names := _read_names(response)) is None:
        raise BadInputError(
            f"{url} gives no list of models (status {status}); check --url, or name the model with --model"
        )
    if not names:
        raise BadInputError(f"{url} lists no model; load one, or name it with --model")
    if len(names) > 1:
        lines = [f"  --model {name}" for name in names[:MAX_LISTED_MODELS]]
        if len(names) > len(lines):
            lines.append(f"  and {len(names) - len(lines):,} more")
        raise BadInputError("\n".join([f"{url} lists {len(names):,} models; add one of these:", *lines]))
    return names[0]


def _read_names(response: httpx.Response) -> list[str] | None:
    """Return the listed models' names, or None if the answer is not such a list."""
    try:
        listing = response.json()
        # Together AI gives the list alone, and Ollama gives null for an empty one.
        names = [each["id"] for each in (listing if isinstance(listing, list) else listing["data"] or [])]
    except (ValueError, KeyError, TypeError):
        return None
    return list(dict.fromkeys(names)) if all(isinstance(name, str) for name in names) else None


def _advise(error: RunError) -> str:
    """Return the error's remedy for someone who has typed flags, and has no manifest."""
    hint = error.failure.hint or ""
    if "caConfigMap" in hint:
        return "Name the server's CA file in SSL_CERT_FILE, and use a host name that its certificate covers."
    if "apiKeySecret" in hint:
        return f"Correct {API_KEY_VARIABLE}, or unset it."
    return hint.replace("endpoint.url", "--url").replace("the load generator may connect to it", "--url has its port")
