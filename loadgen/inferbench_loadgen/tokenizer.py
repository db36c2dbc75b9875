"""Finds the tokenizer: the one that the spec names, else the model's, else the engine's."""

import logging
from dataclasses import dataclass
from pathlib import Path

import httpx
import huggingface_hub
import tokenizers

from inferbench_core import locations
from inferbench_core.spec import Spec
from inferbench_loadgen.errors import LoadgenError, describe
from inferbench_loadgen.server import Server
from inferbench_loadgen.workloads.prose import CountTokens

log = logging.getLogger(__name__)

FILE_NAME = "tokenizer.json"
HINT = f"Set model.tokenizer to a hub id, a path or pvc://claim/path that holds the model's {FILE_NAME}."


@dataclass(frozen=True)
class Tokenizer:
    name: str
    count: CountTokens


def own_tokenizer(spec: Spec) -> Tokenizer | None:
    """None if the engine has to count."""
    if named := spec.model.tokenizer:
        try:
            return _load(named)
        except Exception as error:  # tokenizers raises the base class
            raise LoadgenError("TokenizerUnavailable", f"Cannot load {named}: {describe(error)}", HINT) from error
    if (spec.engine and spec.engine.type == "simulator") or locations.on_volume(spec.weights):
        return None
    if locations.is_path(spec.weights) and not Path(spec.weights, FILE_NAME).is_file():
        return None
    try:
        return _load(spec.weights)
    except Exception as error:
        log.info("The engine will count tokens, as %s gave no tokenizer: %s", spec.weights, describe(error))
        return None


def engine_tokenizer(server: Server, model: str) -> Tokenizer:
    def count(text: str) -> int:
        vllm = {"model": model, "prompt": text, "add_special_tokens": False}
        llama_cpp = {"content": text, "add_special": False}
        try:
            response = server.client.post("/tokenize", json=vllm | llama_cpp)
            if response.is_error:
                raise ValueError(f"status {response.status_code}, {server.access.without_key(response.text)}")
            return len(response.json()["tokens"])
        except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            message = f"No tokenizer was found for {model}, and the server's /tokenize failed: {describe(error)}"
            raise LoadgenError("TokenizerUnavailable", message, HINT) from error

    return Tokenizer("the engine's /tokenize", count)


def _load(location: str) -> Tokenizer:
    path = Path(location if locations.is_path(location) else huggingface_hub.hf_hub_download(location, FILE_NAME))
    compiled = tokenizers.Tokenizer.from_file(str(path / FILE_NAME if path.is_dir() else path)).compile()
    return Tokenizer(
        location, lambda text: len(compiled.encode(text, add_special_tokens=False, padding=None, truncation=None))
    )
