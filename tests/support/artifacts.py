"""What a run's artifacts must hold."""

import io

import pandas as pd

from inferbench_core.planning import resolve
from inferbench_core.scoring import score
from inferbench_loadgen.artifacts import layout
from support.kube import conditions


def assert_whole(folder, status):
    """`status` is the one in the cluster."""
    assert (status["artifacts"]["state"], status["phase"]) == ("Written", "Succeeded")
    assert set(folder.names()) - {"gpu.parquet"} == {"engine.log", "measurements", "requests.parquet", "result.json"}
    stored = layout.read_result(folder)
    assert stored.status.to_json()["results"] == status["results"]
    assert {each.type: each.status for each in stored.status.conditions} == conditions(status)

    measurements = list(layout.read_measurements(folder))
    assert score(resolve(stored.benchmark.spec), measurements, stored.status.environment) == stored.status.results
    rows = pd.read_parquet(io.BytesIO(folder.read("requests.parquet")))
    assert len(rows) == sum(each["requests"]["succeeded"] + each["requests"]["failed"] for each in status["results"])
