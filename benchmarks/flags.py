"""This benchmark counts the points that `ClientSaturated` flags in vain, and those that it misses.

Its loads range from idle to far past one core's limit, and some clients are stopped again and again, as a CPU limit
would do. The metronome's records say which points really were past the check's own thresholds.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import errors
import numpy as np
import product
import psutil
import table
from product import Json
from rig import Rig, metronome, truth

from inferbench_core.checks.load_checks import LAG_TOLERANCE_SHARE, LAG_TOLERANCE_US, MIN_LATE_SENDS
from inferbench_core.measurement.client_health import LATE_SEND_US

TOLERANCE_MS = LAG_TOLERANCE_US / 1000
STALL_EVERY_S = 0.23
COLUMNS = ("load", "ignoreEos", "gaps", "stall ms", "ITL from", "flagged", "past it", "verdict")


class Case(NamedTuple):
    streams: int = 0
    rate: int = 0
    ignores_eos: bool = True
    is_uneven: bool = False
    stall_ms: int = 0


CASES = [
    *(
        Case(streams, 0, ignores_eos, is_uneven)
        for streams, ignores_eos, is_uneven in itertools.product((512, 1024, 2048, 4096), (True, False), (False, True))
    ),
    *(
        Case(256, 0, True, is_uneven, stall_ms)
        for is_uneven, stall_ms in itertools.product((False, True), (5, 15, 30, 60, 120))
    ),
    *(Case(2048, stall_ms=stall_ms) for stall_ms in (5, 30, 120)),
    *(Case(rate=rate) for rate in (500, 2000, 4000, 8000)),
    *(Case(rate=500, stall_ms=stall_ms) for stall_ms in (5, 30, 120)),
]


class Verdicts(NamedTuple):
    points: int
    flagged: int
    in_vain: int
    missed: int

    def __str__(self) -> str:
        return f"{self.in_vain} of {self.flagged} flagged in vain, and {self.missed} missed, among {self.points} points"


@contextlib.contextmanager
def stalling(stall_ms: int) -> Iterator[None]:
    """Stop the client's worker processes for so long, at intervals."""
    ended = threading.Event()

    def stall() -> None:
        while stall_ms and not ended.wait(STALL_EVERY_S):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if "inferbench_loadgen.timing.worker" in process.cmdline():
                        process.suspend()
                        ended.wait(stall_ms / 1000)
                        process.resume()

    thread = threading.Thread(target=stall)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def build_scenario(rig: Rig, case: Case) -> Json:
    if case.streams:
        load: Json = {"concurrency": [rig.scaled(case.streams)], "requests": 2 * rig.scaled(case.streams)}
    else:
        load = {"rate": [rig.scaled(case.rate)], "arrivals": "constant", "requests": 4 * rig.scaled(case.rate)}
    lengths = {"inputTokens": 128, "outputTokens": 200 if case.streams else 16}
    return {"workload": {"synthetic": lengths}, "load": load, "request": {"ignoreEos": case.ignores_eos}}


def name_true_symptoms(rig: Rig, result: Json) -> list[str]:
    """Return what really was past the thresholds."""
    true_ms = errors.find_true_ms(rig)
    symptoms = [
        latency.removesuffix("Ms").upper()
        for latency, errors_ms in errors.find_errors_ms(result, true_ms).items()
        if np.any(np.abs(errors_ms) > np.maximum(TOLERANCE_MS, LAG_TOLERANCE_SHARE * true_ms[latency]))
    ]
    return [*symptoms, "sends"] if were_sends_late(rig, result) else symptoms


def were_sends_late(rig: Rig, result: Json) -> bool:
    rows = truth(rig)
    arrived_ms, ended_ms = (
        (each.to_numpy() - rows.arrived_ns[0]) / 1e6 for each in (rows.arrived_ns, rows.last_ns.sort_values())
    )
    if streams := result.get("concurrency"):  # each request after the first wave follows the end of an earlier one
        waited_ms = (arrived_ms[streams:] - ended_ms[:-streams]).sum()
        return bool(waited_ms > max(TOLERANCE_MS * len(rows), LAG_TOLERANCE_SHARE * streams * ended_ms[-1]))
    behind_ms = arrived_ms - np.arange(len(rows)) * 1000 / result["rate"]
    late = (behind_ms - behind_ms.min() > LATE_SEND_US / 1000).sum()
    return bool(late >= MIN_LATE_SENDS and late > LAG_TOLERANCE_SHARE * len(rows))


def measure(rig: Rig, case: Case) -> tuple[bool, bool]:
    """Print a point's row, and return whether it was flagged and whether it was past the thresholds."""
    with metronome(rig, is_uneven=case.is_uneven) as server, stalling(case.stall_ms):
        result, _ = product.run(rig, {"url": server.url}, build_scenario(rig, case))
    is_flagged, symptoms = "ClientSaturated" in product.warnings(result), name_true_symptoms(rig, result)
    cells = [
        f"{result['concurrency']:,} streams" if case.streams else f"{result['rate']:,.0f} a second",
        *(str(case.ignores_eos).lower(), "uneven" if case.is_uneven else "even", str(case.stall_ms)),
        *(f"{result.get('itlShare', 1):.1%}", "yes" if is_flagged else "no", ",".join(symptoms) or "no"),
        "right" if is_flagged == bool(symptoms) else "in vain" if is_flagged else "MISSED",
    ]
    table.row(COLUMNS, cells, product.warnings(result))
    return is_flagged, bool(symptoms)


def run(rig: Rig, runs: int, cases: Sequence[Case] = CASES) -> Verdicts:
    table.head("ClientSaturated against the truth. A stalled client is stopped about four times a second.", COLUMNS)
    outcomes = []
    for case in [*cases] * runs:
        with table.attempt(f"flags: {case}"):
            outcomes.append(measure(rig, case))
    flagged = sum(is_flagged for is_flagged, _ in outcomes)
    verdicts = Verdicts(len(outcomes), flagged, outcomes.count((True, False)), outcomes.count((False, True)))
    print(verdicts)
    return verdicts
