"""`inferbench run` with a load generator that saturates, played on the rehearsal's virtual clock."""

import pytest

from inferbench_cli.rehearsal.simulated_run import VirtualGenerator
from inferbench_core.status.growth import LoadgenUse
from inferbench_storage import results_folder
from inferbench_storage.folder import folder_at
from support.pipeline import saturated
from support.rehearsals import ROUND, rehearse
from support.specs import scenario


@pytest.fixture
def machine(monkeypatch):
    """Give a function that sets the machine's cores, and the clients that one process can serve."""
    measure = VirtualGenerator.measure

    def set_up(cores, clients_per_process):
        async def measure_on_machine(generator, assignment):
            processes = assignment.min_processes or 1
            made = await measure(generator, assignment.replace(min_processes=0, retry=0))
            use = LoadgenUse(processes=processes, spare_processes=cores - processes, retry=assignment.retry)
            is_behind = assignment.point.concurrency > processes * clients_per_process
            return (saturated(made) if is_behind else made).replace(loadgen=use)

        monkeypatch.setattr(VirtualGenerator, "measure", measure_on_machine)

    return set_up


def test_processes_double_up_to_the_cores_and_only_then_is_a_point_void(tmp_path, machine):
    machine(cores=3, clients_per_process=4)
    status = rehearse(tmp_path, ROUND, scenario(concurrency=[4, 12, 16], requests=32), exit_code=1)
    stored = results_folder.read_measurements(folder_at(tmp_path / "out"))
    assert [(each.loadgen.processes, each.loadgen.retry) for each in stored] == [(1, 0), (3, 2), (3, 0)]
    assert "grew from 2 to 3 processes" in status["run"]["growth"]["message"]
    assert ["ClientSaturated" in str(each) for each in status["results"]] == [False, False, True]
    assert "cannot grow beyond 3 processes, as this machine has no idle core" in status["message"]


def test_a_search_takes_the_same_path_as_with_a_load_generator_that_never_saturates(tmp_path, machine):
    spec = ROUND | {"slo": {"ttft": "100ms"}}
    spec["engine"] = {"type": "simulator", "args": [*ROUND["engine"]["args"], "--max-sequences", "12"]}
    load = scenario(output_tokens=20, search={"over": "concurrency", "max": 32}, duration="20s")
    searches = []
    for clients_per_process in (99, 3):
        machine(cores=16, clients_per_process=clients_per_process)
        (folder := tmp_path / str(clients_per_process)).mkdir()
        status = rehearse(folder, spec, load)
        searches.append((status["searches"], "growth" in status["run"]))
    assert searches[1] == (searches[0][0], True) and searches[0][0][0]["outcome"] == "Found"
