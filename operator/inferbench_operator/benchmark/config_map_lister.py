"""Lists a benchmark's ConfigMaps from the API server's cache whenever that is safe.

For a list that is sure to be current, many API servers read every ConfigMap of the namespace from etcd, whatever the
selector. With the measurements of 50 runs, that costs more than all the rest of a pass. A list from the cache is cheap,
but may lag. These rules make the lag harmless:

- The list is at least as new as each ConfigMap that this loop has created or seen, so none of those goes missing.
- The cache is used only if the last pass went well, and nobody else has changed the resource since. Another operator
  writes the status before it goes on from a measurement, so only its very last ConfigMap can be missing. Creating that
  one again is a conflict, which fails the pass.
"""

from inferbench_core.schema import Json
from inferbench_operator.runtime.kube import Kube
from inferbench_storage.identity import BENCHMARK_LABEL


class ConfigMapLister:
    """This serves the passes over one benchmark."""

    def __init__(self) -> None:
        self._newest_version = 0  # of the ConfigMaps
        self._left_version: str | None = None  # of the benchmark, as the last pass left it

    async def find(self, kube: Kube, resource: Json) -> list[Json]:
        """Return the metadata of the benchmark's ConfigMaps. Each pass calls this once."""
        metadata = resource["metadata"]
        if metadata["resourceVersion"] != self._left_version:
            self._newest_version = 0
        self._left_version = None
        selector = f"{BENCHMARK_LABEL}={metadata['name']}"
        listed = await kube.find(
            "ConfigMap", metadata["namespace"], selector, metadata_only=True, not_older_than=self._newest_version
        )
        for config_map in listed:
            self.note(config_map)
        return listed

    def note(self, config_map: Json) -> None:
        """Make sure that later lists include this ConfigMap, which is as the API server returned it."""
        self._newest_version = max(self._newest_version, int(config_map["metadata"]["resourceVersion"]))

    def end_pass(self, resource: Json) -> None:
        """Record that all the pass's writes succeeded, and that they left the benchmark like this."""
        self._left_version = resource["metadata"]["resourceVersion"]
