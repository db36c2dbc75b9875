"""Faults that saturate the load generator, and then hit the run while it grows."""

import contextlib
from functools import partial

import psutil

from support.chaos.faults import FAULTS as PLAIN_FAULTS
from support.chaos.faults import Fault
from support.chaos.trial import processes_of
from support.specs import MODEST_LOADGEN
from support.stalling import keep_to_one_core, stalling_workers

MOMENTS = ("Starting", "first point")
INJECTIONS = {each.name: each.inject for each in PLAIN_FAULTS}


def starve(trial):
    """Stall the first pod until the run asks for another. Return False if the run ended before that."""
    if not (pod := trial.pod("loadgen")) or not (processes := processes_of(pod["metadata"]["uid"])):
        return False
    with contextlib.suppress(psutil.Error):
        keep_to_one_core(processes[0])
    with stalling_workers(processes[0]):
        trial.until(lambda: _is_adding_pods(trial) or trial.has_finished())
    return _is_adding_pods(trial)


def starve_and(inject, trial):
    return starve(trial) and inject(trial)


def delete_added_pod(trial):
    """Delete it as soon as it exists, or once it takes load."""
    must_join = trial.chance.random() < 0.5

    def find():
        joined = trial.status().get("run", {}).get("loadgenPodUids", [])
        added = [pod["metadata"] for pod in trial.namespace.children("pods", "loadgen")]
        return next(
            (each for each in added if "-add" in each["name"] and (each["uid"] in joined or not must_join)), None
        )

    trial.until(lambda: find() or trial.has_finished())
    pod = find()
    return bool(pod and trial.http.delete(trial.namespace.path("pods", pod["name"])).is_success)


def _is_adding_pods(trial):
    growth = trial.status().get("run", {}).get("growth", {})
    return growth.get("wantedPods", growth.get("pods", 1)) > 1


GrowthFault = partial(Fault, moments=MOMENTS, spec=MODEST_LOADGEN)  # this spec leaves maxReplicas at its default
FAULTS = [
    GrowthFault("loadgen starved", starve),
    GrowthFault("added pod deleted", partial(starve_and, delete_added_pod)),
    GrowthFault("engine evicted while growing", partial(starve_and, INJECTIONS["engine evicted"])),
    GrowthFault("suspended while growing", partial(starve_and, INJECTIONS["suspended"])),
    GrowthFault(
        "operator killed while growing", partial(starve_and, INJECTIONS["operator killed"]), is_cluster_wide=True
    ),
]
