import kopf
import pytest

from inferbench_core.measurement.records import Point
from inferbench_core.runs.lifecycle import measuring_activity
from inferbench_core.status.benchmark_status import Status
from inferbench_operator.runtime.handlers import is_progress_update


@pytest.mark.parametrize(
    ("event_type", "metadata", "percent", "expected"),
    [
        ("MODIFIED", {}, 0, True),
        ("MODIFIED", {}, None, False),
        ("MODIFIED", {"generation": 2}, 50, False),
        ("MODIFIED", {"deletionTimestamp": "2026-01-01T00:00:00Z"}, 50, False),
        ("DELETED", {}, 50, False),
        (None, {}, 50, False),
    ],
)
def test_an_edit_or_a_deletion_during_a_point_is_not_taken_for_progress(event_type, metadata, percent, expected):
    point = Point(scenario="chat", concurrency=1, repeat=1)
    activity = measuring_activity(point, "warm-up" if percent is None else "measuring", percent)
    status = Status(observed_generation=1, point_progress=activity.point_progress).to_json()
    body = kopf.Body({"metadata": {"generation": 1} | metadata, "status": status})
    assert is_progress_update(body, event_type) is expected
