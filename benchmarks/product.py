"""This module runs one scenario through `inferbench run`, as a user would."""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from model import TOKENIZER
from rig import BenchError, Rig, Usage, run_client, truth

from inferbench_core.measurement.encoding import decode

Json = dict[str, Any]


def run(rig: Rig, endpoint: Json, scenario: Json, *options: str, seed: int = 0) -> tuple[Json, Usage]:
    """Run the scenario, and return the result of its one point with the command's use of CPU and memory."""
    spec = {
        "model": {"name": "bench", "tokenizer": str(TOKENIZER)},
        "endpoint": endpoint,
        "scenarios": [{"name": "bench"} | scenario],
        "seed": seed,
    }
    head = {"apiVersion": "inferbench.dev/v1alpha1", "kind": "InferenceBenchmark", "metadata": {"name": "bench"}}
    manifest, output = rig.folder / "manifest.json", rig.folder / "results"
    manifest.write_text(json.dumps(head | {"spec": spec}))
    command = [Path(sys.executable).with_name("inferbench"), "run", manifest, "-o", output, "--overwrite", *options]
    usage = run_client(rig, command, output / "result.json")
    status = json.loads((output / "result.json").read_text())["status"]
    if status["phase"] != "Succeeded":
        raise BenchError(f"inferbench ended as {status['phase']}: {status['message']}")
    (result,) = status["results"]
    if result["requests"]["failed"]:
        raise BenchError(f"requests failed: {result['requests']} {result.get('warnings', '')}")
    return result, usage


def measured_truth(rig: Rig) -> pd.DataFrame:
    """Return the metronome's own records of the requests in the last run's measurement window."""
    requests = pd.read_parquet(rig.folder / "results" / "requests.parquet", columns=["sent_at", "output_tokens"])
    first_ns: int = requests.sent_at.min().value - 1000  # sent_at is rounded to microseconds
    rows = truth(rig).query(f"arrived_ns >= {first_ns}").head(len(requests))
    if (len(rows), rows.tokens.sum()) != (len(requests), requests.output_tokens.sum()):
        raise BenchError("the server's requests and tokens are not those that the client reported")
    return rows


def read_window_start_ns(rig: Rig) -> int:
    (stored,) = (rig.folder / "results" / "measurements").iterdir()
    return pd.Timestamp(decode(stored.read_bytes()).started_at).value


def warnings(result: Json) -> str:
    """Return each warning's reason and first sentence, which leaves out its remedy."""
    return " ".join(f"{each['reason']}: {each['message'].partition('. ')[0]}." for each in result.get("warnings", []))
