"""How the parts of a benchmark's spec merge into one."""

from typing import Any

from inferbench_core.schema import Json

Place = tuple[str, ...]  # a path, with * for the name of a list's entry

NAMED_LISTS = {("scenarios",), ("engine", "env")}
APPENDED_LISTS = {("engine", "args")}
# In these a null deletes a field of the pod or is sent as it is. Elsewhere it means that nothing is given.
FREE_FORM = ("podTemplate", "extraBody", "config")
ONE_OFS: dict[Place, list[set[str]]] = {
    (): [{"engine", "endpoint"}],
    ("cost",): [{"perGpuHour", "perHour"}],
    ("engine", "env", "*"): [{"value", "valueFrom"}],
    ("engine", "env", "*", "valueFrom"): [{"secretKeyRef", "configMapKeyRef"}],
    ("scenarios", "*", "workload"): [{"synthetic", "dataset", "trace"}],
    ("scenarios", "*", "load"): [{"concurrency", "rate", "search", "speed"}, {"duration", "requests"}],
}


def merged(base: Json, patch: Json, place: Place = ()) -> Json:
    if not any(step in FREE_FORM for step in place):
        patch = {key: value for key, value in patch.items() if value is not None}
    rivals = {key for group in ONE_OFS.get(place, ()) if group & patch.keys() for key in group - patch.keys()}
    result = {key: value for key, value in base.items() if key not in rivals}
    for key, value in patch.items():
        before, here = result.get(key), (*place, key)
        if isinstance(value, dict):
            value = merged(before if isinstance(before, dict) else {}, value, here)
        elif here in NAMED_LISTS and _has_names(value):
            entries = {entry["name"]: entry for entry in before} if before and _has_names(before) else {}
            entries |= {each["name"]: merged(entries.get(each["name"], {}), each, (*here, "*")) for each in value}
            value = list(entries.values())
        elif here in APPENDED_LISTS and isinstance(before, list) and isinstance(value, list):
            value = before + value
        result[key] = value
    return result


def setting(path: str, value: object) -> Json:
    """The fragment that sets one field."""
    steps = path.split(".")
    for depth in reversed(range(len(steps))):
        if tuple(steps[:depth]) in NAMED_LISTS:
            value = [value | {"name": steps[depth]} if isinstance(value, dict) else value]
        else:
            value = {steps[depth]: value}
    assert isinstance(value, dict)
    return value


def without(value: Any, steps: list[str]) -> Any:
    step, *rest = steps
    if _has_names(value):
        return [without(each, rest) if each["name"] == step else each for each in value if rest or each["name"] != step]
    if not isinstance(value, dict):
        return value
    return {key: without(each, rest) if key == step else each for key, each in value.items() if rest or key != step}


def _has_names(value: Any) -> bool:
    """A list that is not so replaces the other whole, and validation then says what is wrong with it."""
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        return False
    return len({name for each in value if isinstance(name := each.get("name"), str)}) == len(value) > 0
