"""Turns a server's address, as people type or paste it, into a base URL."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from inferbench_cli.inputs import BadInputError

# The longer route comes first, because the first one that ends the path is taken.
APIS_BY_ROUTE = {
    "/chat/completions": "chat",
    "/completions": "completions",
    "/responses": "responses",
    "/messages": "messages",
    "/embeddings": "embeddings",
    "/rerank": "rerank",
    "/v1/models": "chat",
}
TLS_PORTS = (443, 8443)
# A server prints the address that it listens on, to which not every system can connect.
LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]", "": "localhost"}


class Address(NamedTuple):
    """A server's base URL, and the API that the typed route belongs to."""

    url: str
    api: str = "chat"

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(urlsplit(self.url).hostname)


def parse_address(text: str, has_key: bool = False) -> Address:
    """Complete an address such as `localhost:8000`, `:8000` or `https://llm.example/v1/chat/completions`.

    The spec's own rules check the URL afterwards.
    """
    scheme, _, rest = text.strip().partition("://") if "://" in text else ("", "", text.strip())
    rest, mark, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    path, query = (slash + path).rstrip("/"), mark + query
    if not authority:
        raise BadInputError("--url: give the server's address, such as localhost:8000")
    if authority.lower().removesuffix(":") in ("http", "https"):
        raise BadInputError("--url: the scheme needs a colon and two slashes, as in http://localhost:8000")
    host, port = _split_authority(authority)
    if not scheme and not port and has_key and not _is_loopback(host.strip("[]")):
        raise BadInputError(f"--url: an API key is to be sent, so say whether it is https://{host} or http://{host}")
    scheme = scheme.lower() or ("https" if port in map(str, TLS_PORTS) else "http")
    route = next((each for each in APIS_BY_ROUTE if path.endswith(each)), "")
    base = path.removesuffix(route)
    if base == "/v1" and not query:  # so that every way to type one address gives one spec
        base = ""
    return Address(f"{scheme}://{host}{f':{port}' if port else ''}{base}{query}", APIS_BY_ROUTE.get(route, "chat"))


def _split_authority(authority: str) -> tuple[str, str]:
    """Return the host and the port, which is empty if there is none. A number alone is a port of this machine."""
    if authority.isdecimal():
        return "localhost", authority
    if authority.count(":") > 1 and not re.search(r"[\[@]", authority):
        raise BadInputError("--url: put an IPv6 address in brackets, as in [::1]:8000")
    host, port = found.groups() if (found := re.fullmatch(r"(.*):(\d+)", authority)) else (authority, "")
    return LOOPBACK_BY_WILDCARD.get(host, host), port


def _is_loopback(host: str | None) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", host or "", re.IGNORECASE))
