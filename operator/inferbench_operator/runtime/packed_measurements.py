"""Keeps the measurements of running benchmarks compressed, as only scoring reads their large fields.

One run's rows and samples can take over 100 MiB as Python objects, and a few MiB when packed. All benchmarks share one
small cache of unpacked fields, so the operator's memory hardly grows with the number of runs.
"""

import pickle
import threading
import zlib
from collections import OrderedDict
from typing import Any

from pydantic import PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from inferbench_core.measurement.records import Measurement
from inferbench_core.schema import Json
from inferbench_storage import config_maps

LARGE_FIELDS = ("rows", "gaps", "client", "telemetry")
# This counts pickled bytes, and the objects take about ten times as much. It holds the largest measurement.
CACHE_BYTES = 6 << 20


class PackedMeasurement(Measurement):
    """This measurement unpacks a large field whenever it is read, and does not keep it. So does a copy of it.

    The fields are pickled here, after they were validated, which makes them several times quicker to read than JSON.
    """

    _packed_by_field: dict[str, bytes] = PrivateAttr()

    def __getattr__(self, name: str) -> Any:
        if name in LARGE_FIELDS:
            return _CACHE.unpack(self._packed_by_field[name])
        return super().__getattr__(name)  # type: ignore[misc]

    @model_serializer(mode="wrap")
    def serialize_whole(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(self.replace(**{name: getattr(self, name) for name in LARGE_FIELDS}))


def pack(measurement: Measurement) -> PackedMeasurement:
    packed = PackedMeasurement.model_construct(**dict(measurement))
    packed._packed_by_field = {name: zlib.compress(pickle.dumps(vars(packed).pop(name)), 1) for name in LARGE_FIELDS}
    return packed


def read_packed(config_map: Json, max_memory_bytes: int) -> config_maps.Stored:
    """Read a measurement from its ConfigMap, and pack it."""
    stored = config_maps.read_measurement(config_map, max_memory_bytes)
    return stored._replace(measurement=pack(stored.measurement))


class _Cache:
    """This holds the fields that were read last, up to `CACHE_BYTES`. Any thread may use it."""

    def __init__(self) -> None:
        self._by_packed: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()  # each value, and its pickled size
        self._used_bytes, self._lock = 0, threading.Lock()

    def unpack(self, packed: bytes) -> Any:
        with self._lock:
            if packed not in self._by_packed:
                pickled = zlib.decompress(packed)
                while self._by_packed and self._used_bytes + len(pickled) > CACHE_BYTES:
                    _, (_, size_bytes) = self._by_packed.popitem(last=False)
                    self._used_bytes -= size_bytes
                self._by_packed[packed] = pickle.loads(pickled), len(pickled)
                self._used_bytes += len(pickled)
            self._by_packed.move_to_end(packed)
            return self._by_packed[packed][0]


_CACHE = _Cache()
