"""What a driver tells the load generator, and what it hears back."""

from typing import Literal

from inferbench_core.measurement import Point
from inferbench_core.schema import Model
from inferbench_core.spec import Spec
from inferbench_core.status import Failure

LOADGEN_PORT = 8080
TOKENIZER_MOUNT = "/inferbench/tokenizer"


class RunPlan(Model):
    """Fixed when a run starts, so that an upgrade in the middle changes nothing that is measured."""

    benchmark: str
    spec: Spec
    token: str


class Exporter(Model):
    """A dcgm-exporter, and the pod whose GPUs to keep from its page."""

    url: str
    namespace: str
    pod: str


class Target(Model):
    """The server to measure."""

    url: str
    exporter: Exporter | None = None


class Assignment(Model):
    point: Point
    attempt: int = 1
    max_row_bytes: int | None = None


class Progress(Model):
    stage: Literal["warm-up", "measuring", "draining"] = "warm-up"
    share_done: float = 0
    succeeded: int = 0
    failed: int = 0


class LoadgenState(Model):
    busy: bool = False
    ready: bool = False
    """It has what it needs, so a GPU may be claimed."""
    bound: bool = False
    point: Point | None = None
    """The point that it is measuring or holds the measurement of."""
    measured: bool = False
    progress: Progress = Progress()
    failure: Failure | None = None
