"""Writes the manifests and commands that repeat what a report shows: each source as a whole, and each set-up alone."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from inferbench_cli.report.setups import group_by
from inferbench_cli.study import REHEARSAL_RUN_ID, Entry, Study
from inferbench_cli.yaml_text import format_manifest
from inferbench_core.engines.adapter import pin_image
from inferbench_core.redaction import HIDDEN
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import API_VERSION, KIND
from inferbench_core.spec.suite_spec import MAX_OVERRIDES, SUITE_KIND
from inferbench_core.suites import fragments
from inferbench_core.suites.cells import title_of

MAX_NAME_CHARS = 63

Pins = Mapping[str, str]  # each image with its digest, by the image's name


class Rerun(NamedTuple):
    """A rerun is a manifest to save as `file_name`, and the commands that run it."""

    file_name: str
    manifest: str
    commands: list[str]
    notes: list[str]


def plan_sources(study: Study) -> Iterator[Rerun]:
    """Yield each source's manifest as it was written, with the digests of the images that ran."""
    left = list(study.entries)
    for resource in study.resources:
        own, spec = _take_entries(resource, left), resource.get("spec", {})
        if is_suite := resource["kind"] == SUITE_KIND:
            spec = _pin_suite(spec, own, _find_pins(own))
        elif own:
            spec = _pin_benchmark(spec, own[0])
        # A benchmark's spec already has the limits of --slo, but a suite's stays as written.
        rerun = _plan(
            resource["kind"], resource["metadata"]["name"], spec, own, study.slo_argument if is_suite else None
        )
        if is_suite and any(image not in rerun.manifest for entry in own for image in _find_pins([entry]).values()):
            rerun.notes.append("Some images have only their tags here. Each set-up's own manifest has its digests.")
        yield rerun


def plan_entry(entry: Entry) -> Rerun:
    """Return a benchmark that measures this entry alone, with the defaults and the SLO that it was reported with."""
    spec = entry.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    name = "".join(each if each.isascii() and each.isalnum() else "-" for each in entry.name.lower())
    return _plan(KIND, name[:MAX_NAME_CHARS].strip("-") or "benchmark", _pin_benchmark(spec, entry), [entry], None)


def _plan(kind: str, name: str, spec: Json, entries: list[Entry], slo_argument: str | None) -> Rerun:
    is_rehearsal = any(entry.is_rehearsal for entry in entries)
    if spec.get("runId") == REHEARSAL_RUN_ID:  # With it, a real run would resume the rehearsal.
        spec = fragments.remove_field(spec, ["runId"])
    document = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
    manifest = format_manifest(document)
    file_name, folder = f"{name}.yaml", f"results/{name}-again"
    commands = [["inferbench", "run", *(["--simulate"] if is_rehearsal else []), file_name, "-o", folder]]
    if slo_argument:
        commands.append(["inferbench", "report", folder, "--slo", slo_argument])
    notes = [f"In a cluster, use kubectl apply -f {file_name}."]
    if is_rehearsal:
        notes = [f"To measure real engines, leave out --simulate, or use kubectl apply -f {file_name}."]
    if any(entry.is_imported for entry in entries):
        notes.append("An imported file names neither its server nor its prompts, so fill in endpoint and workload.")
    if HIDDEN in manifest:
        notes.append(f"Each {HIDDEN} stands for a key that was removed, so put yours back first.")
    return Rerun(file_name, manifest, [shlex.join(each) for each in commands], notes)


def _take_entries(resource: Json, left: list[Entry]) -> list[Entry]:
    """Return a resource's entries, and remove them from `left`. Entries are in the order of their sources."""
    names = [(resource["metadata"]["name"], "")]
    if resource["kind"] == SUITE_KIND:
        names = [(it["name"], title_of(it.get("values", {}))) for it in resource.get("status", {}).get("cells", [])]
    taken = []
    for own in names:
        # A name gets its source added if two sources have it, and is replaced if it would show a key.
        found = (at for at, each in enumerate(left) if each.name in own or each.name.split(" (")[0] in own)
        if (at := next(found, None)) is not None:
            taken.append(left.pop(at))
    return taken


def _find_pins(entries: list[Entry]) -> Pins:
    """Return the images whose digest is known. A tag that stood for several digests has none that could be named."""
    seen = set()
    for entry in entries:
        found, router = entry.status.environment, entry.spec.engine and entry.spec.engine.router
        seen |= {(found.image, found.image_digest), (router.image if router else None, found.router_image_digest)}
    digests = group_by(((image, digest) for image, digest in seen if image and digest), lambda pair: pair[0])
    pinned = {image: pin_image(*pairs[0]) for image, pairs in digests.items() if len(pairs) == 1}
    return {image: text for image, text in pinned.items() if text != image}


def _build_patch(entry: Entry, pins: Pins) -> Json:
    """Return the part of a spec that names the entry's images by their digests."""
    patch: Json = {}
    if engine := entry.spec.engine:
        if engine.image and engine.image in pins:
            patch["image"] = pins[engine.image]
        if engine.router and engine.router.image and engine.router.image in pins:
            patch["router"] = {"image": pins[engine.router.image]}
    return {"engine": patch} if patch else {}


def _pin_benchmark(spec: Json, entry: Entry) -> Json:
    return fragments.merge(spec, _build_patch(entry, _find_pins([entry])))


def _pin_suite(spec: Json, cells: list[Entry], pins: Pins) -> Json:
    """Return the suite with the digests in its template or in overrides, if they can be written there."""
    by_patch = group_by(cells, lambda cell: json.dumps(_build_patch(cell, pins)))
    if set(by_patch) <= {"{}"}:
        return spec
    has_other_images = "image" in json.dumps([spec.get("matrix"), spec.get("overrides")])
    if len(by_patch) == 1 and not has_other_images:
        return spec | {"template": fragments.merge(spec.get("template", {}), _build_patch(cells[0], pins))}
    if spec.get("tune") is not None:  # Tuning may choose other cells next time.
        return spec
    axes = [axis["name"] for axis in spec["matrix"]]
    overrides = spec.get("overrides", []) + [
        {"when": selector, "spec": patch}
        for some in by_patch.values()
        if (patch := _build_patch(some[0], pins))
        for selector in _select(some, cells, axes)
    ]
    return spec | {"overrides": overrides} if len(overrides) <= MAX_OVERRIDES else spec


def _select(some: list[Entry], every: list[Entry], axes: list[str]) -> list[Json]:
    """Return selectors that match just these cells: one if their values allow it, and otherwise one for each cell."""
    selector = {axis: list(dict.fromkeys(cell.values[axis] for cell in some)) for axis in axes}

    def is_exact(wanted: Json) -> bool:
        return sum(all(cell.values[axis] in wanted[axis] for axis in wanted) for cell in every) == len(some)

    if not is_exact(selector):
        return [{axis: cell.values[axis] for axis in axes} for cell in some]
    for axis in axes:
        if (shorter := {name: values for name, values in selector.items() if name != axis}) and is_exact(shorter):
            selector = shorter
    return [selector]
