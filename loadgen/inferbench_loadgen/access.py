"""What it takes to be let in to an endpoint: its key, headers and certificates."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field

from inferbench_core.protocol import API_KEY_VARIABLE
from inferbench_core.spec import Endpoint
from inferbench_loadgen.errors import LoadgenError, describe

MIN_HIDDEN_CHARS = 6


@dataclass(frozen=True)
class Access:
    key: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None

    def without_key(self, message: str) -> str:
        """A server may echo the key, and the message may have been cut in the middle of it."""
        if not self.key or not message:
            return message
        return re.sub(re.escape(self.key[:MIN_HIDDEN_CHARS]) + r"\S*", "[key]", message.replace(self.key, "[key]"))


def access_to(endpoint: Endpoint | None, paths: Mapping[str, str], environment: Mapping[str, str]) -> Access:
    if not endpoint:
        return Access()
    headers = {header.name: header.value.strip() for header in endpoint.headers}
    key = ""
    # Only if the manifest asks for it, so that a key meant for one server is never sent to another.
    if endpoint.api_key_secret:
        key = environment.get(API_KEY_VARIABLE, "").strip()  # `echo` and editors end a file with a newline
        if not re.fullmatch("[!-~]+", key):
            raise LoadgenError(
                "BadCredentials",
                f"The API key is {'not one word of printable ASCII' if key else 'missing'}.",
                f"Put it in the Secret that endpoint.apiKeySecret names or, with no cluster, in {API_KEY_VARIABLE}.",
            )
        headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer {key}"
    ca_file = paths[endpoint.ca_location] if endpoint.ca_location else None
    try:
        if ca_file:
            ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        message = f"{endpoint.ca_location} gives no certificate: {describe(error)}"
        raise LoadgenError("BadCredentials", message, "endpoint.caConfigMap must name a key with PEM text.") from error
    return Access(key, headers, ca_file)
