"""Writes a run's artifacts from the load generator's pods.

Each pod writes its own part of each point. When the run ends, the first pod merges the parts into a results folder.
"""

import logging
import threading

from inferbench_core.failures.errors import RunError, describe
from inferbench_core.measurement.circumstances import add_environment
from inferbench_core.measurement.encoding import decode, encode
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.protocol import Closing, Committed
from inferbench_core.measurement.records import Measurement
from inferbench_core.status.benchmark_status import Environment, StoredArtifacts
from inferbench_core.status.reasons import FailureReason
from inferbench_storage import results_folder
from inferbench_storage.artifact_paths import PARTS
from inferbench_storage.folder import folder_at
from inferbench_storage.remote_files import HINTS

log = logging.getLogger(__name__)


def check_writable(url: str, location: str) -> None:
    """Raise RunError unless the artifacts can be written. `location` is where this machine reaches `url`."""
    try:
        folder_at(location).write(results_folder.ENGINE_LOG, b"")
    except OSError as error:
        hint = HINTS["s3"] if url.startswith("s3://") else "Check that the load generator's user may write there."
        raise RunError(FailureReason.ARTIFACTS_UNWRITABLE, f"Cannot write to {url}: {describe(error)}", hint) from None


class Archive:
    """The artifacts of one run, as one pod writes them."""

    def __init__(self, url: str, location: str, pods: int) -> None:
        self.url, self._location, self._pods = url, location, pods
        self._unwritten: dict[str, bytes] = {}
        self._flushing = threading.Lock()  # a cancelled point's thread may still be writing

    def check(self) -> None:
        check_writable(self.url, self._location)

    def keep(self, measurement: Measurement, pod: int) -> None:
        """Write this pod's part of a point.

        If the store is unavailable, the run goes on and the part is written later.
        """
        self._unwritten[_part_name(measurement, pod)] = encode(measurement)
        self.try_flush()

    def try_flush(self) -> None:
        """Write the parts that are still unwritten, and only log a failure."""
        try:
            self._flush()
        except OSError as error:
            log.warning("Cannot write to %s yet: %s", self.url, describe(error))

    def complete(self, closing: Closing) -> StoredArtifacts:
        """Merge the parts into a results folder.

        The result is written last, since it shows that the folder is complete.
        """
        try:
            self._flush()
            folder = folder_at(self._location)
            measurements = [
                self._merge_parts(each, closing.environments_by_attempt.get(each.attempt)) for each in closing.committed
            ]
            for number, measurement in enumerate(measurements, 1):
                results_folder.write_measurement(folder, number, measurement)
            results_folder.write_tables(folder, measurements)
            folder.write(results_folder.ENGINE_LOG, (closing.engine_log or "").encode())
            results_folder.write_result(folder, closing.resource, closing.status)
        except Exception as error:  # a failure here must not cost the run its results
            return StoredArtifacts(
                url=self.url, state="Failed", message=f"Cannot complete {self.url}: {describe(error)}"
            )
        failure = closing.status.failure
        try:
            if not failure or failure.reason != FailureReason.BUDGET_SPENT:  # with more budget, that run goes on
                (folder / PARTS).remove()
        except OSError as error:  # there were none, or the store lets nothing be deleted
            log.info("The parts were not deleted: %s", describe(error))
        return StoredArtifacts(url=self.url, state="Written")

    def _flush(self) -> None:
        with self._flushing:
            for name in list(self._unwritten):
                (folder_at(self._location) / PARTS).write(name, self._unwritten[name])
                del self._unwritten[name]

    def _merge_parts(self, committed: Committed, environment: Environment | None) -> Measurement:
        """Merge the pods' parts, and add what only the operator knew."""
        parts = folder_at(self._location) / PARTS
        pods = committed.loadgen.pods if committed.loadgen else self._pods
        names = [_part_name(committed, pod) for pod in range(pods)]
        whole = merge([decode(parts.read(name), results_folder.MAX_UNPACKED_BYTES) for name in names])
        if environment:
            whole = add_environment(whole, environment)
        telemetry = whole.telemetry.with_engine_samples(committed.cpu_samples)
        return whole.replace(telemetry=telemetry, server_change=committed.server_change, loadgen=committed.loadgen)


def _part_name(made: Measurement | Committed, pod: int) -> str:
    point, retry = made.point, f"_retry{made.loadgen.retry}" if made.loadgen and made.loadgen.retry else ""
    name = f"{point.scenario}_{point.load}_{point.repeat}_{made.attempt}_{pod}{retry}"
    return name + results_folder.MEASUREMENT_SUFFIX
