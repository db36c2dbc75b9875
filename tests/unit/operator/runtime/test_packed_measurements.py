import gc
import weakref

from inferbench_core.measurement.encoding import decode, encode
from inferbench_core.measurement.rows import Rows
from inferbench_core.scoring.point_results import score
from inferbench_core.status.benchmark_status import Environment
from inferbench_operator.runtime import packed_measurements
from inferbench_operator.runtime.packed_measurements import pack
from support import pipeline
from support.long_points import busy_point, sampled_gpus
from support.specs import scenario


def make_point(seed=0):
    return busy_point(requests=200, seconds=20, seed=seed).replace(telemetry=sampled_gpus(20, gpus=2)[0])


def test_a_packed_measurement_is_scored_copied_and_stored_like_the_original():
    plain, spec = make_point(), pipeline.spec(scenarios=[scenario(concurrency=[1], duration="20s")], slo={"ttft": "1s"})
    packed = pack(plain)
    (result,) = score(spec, [packed], Environment())
    assert [result] == score(spec, [plain], Environment()) and result.gpu and result.itl_ms
    assert decode(encode(packed)) == decode(encode(plain))
    copied = packed.replace(rows=Rows())
    assert (len(copied.rows), copied.telemetry, packed.rows) == (0, plain.telemetry, plain.rows)


def test_only_the_fields_that_were_read_last_stay_unpacked(monkeypatch):
    monkeypatch.setattr(packed_measurements, "CACHE_BYTES", 1)
    first, second = pack(make_point(seed=1)), pack(make_point(seed=2))
    rows = weakref.ref(first.rows)
    assert first.rows is rows()
    assert second.rows != first.rows == make_point(seed=1).rows
    gc.collect()
    assert rows() is None
