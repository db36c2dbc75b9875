"""How long the operator waits for each thing that no spec sets.

The defaults suit real clusters. A test can shorten any of them through the operator's environment, for example with
`INFERBENCH_TIMEOUTS='{"loadgen_silence_s": 15}'`.
"""

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, ValidationError

TIMEOUTS_VARIABLE = "INFERBENCH_TIMEOUTS"


class Timeouts(BaseModel):
    """The operator's timeouts and polling intervals, in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    loadgen_silence_s: NonNegativeFloat = 120
    """A load generator that has not answered for this long ends the attempt."""
    loadgen_growth_s: NonNegativeFloat = 180
    """A pod that is added to the load generator has this long to get a node and load its data. The GPUs idle meanwhile.
    A load generator of the planned size waits as long for a node, and then starts at its smallest."""
    refused_commit_s: NonNegativeFloat = 300
    """The run fails once the cluster has refused to store a measurement for this long. The GPU idles meanwhile."""
    failing_passes_s: NonNegativeFloat = 300
    """A benchmark's pods are deleted once all its reconcile passes have failed for this long."""
    missing_object_s: NonNegativeFloat = 10
    """A new pod may wait this long for a Secret, ConfigMap or claim, as GitOps tools apply objects in any order."""
    group_grace_s: NonNegativeFloat = 300
    """A deployment may hold some of its nodes for this long while it lacks others, which is about what an autoscaler
    needs to add one. The pauses before its next tries are derived from this."""
    endpoint_return_s: NonNegativeFloat = 600
    """After the pods of `endpoint.podSelector` have changed, the run waits this long for as many as it had before."""
    peer_report_s: NonNegativeFloat = 5
    """A pod that exited for lack of its peer is not blamed for this long, as the peer's kubelet may report later."""
    archiving_s: NonNegativeFloat = 600
    """The load generator has this long after the last point to finish writing the artifacts."""
    cell_wait_s: NonNegativeFloat = 10
    """A suite's cell gives up its slot after waiting this long for a node. The cell before may still be freeing one."""
    pass_s: PositiveFloat = 120
    """A reconcile pass that takes longer than this is cancelled."""
    loadgen_call_s: PositiveFloat = 10
    """One call to a load generator may stay silent for this long."""
    max_backoff_s: NonNegativeFloat = 15
    """The delay after a failed pass doubles up to this limit."""
    recheck_s: PositiveFloat = 5
    """An unfinished run is reconciled this often, because no watch reports a deadline or the end of a refusal."""
    baseline_recheck_s: PositiveFloat = 15
    """A finished run looks this often for the benchmark that is to be its baseline."""
    sweep_s: NonNegativeFloat = 600
    """The metrics of benchmarks that were deleted unnoticed are dropped this often."""


DEFAULT_TIMEOUTS = Timeouts()


def parse_timeouts(text: str) -> Timeouts:
    """Parse the value of the environment variable. Raise ValueError with a message that names each mistake."""
    try:
        return Timeouts.model_validate_json(text or "{}")
    except ValidationError as error:
        mistakes = "; ".join(": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
        names = ", ".join(Timeouts.model_fields)
        raise ValueError(
            f"{TIMEOUTS_VARIABLE} is not valid ({mistakes}). It is a JSON object that gives seconds for any of {names}."
        ) from None
