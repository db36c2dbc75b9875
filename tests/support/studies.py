"""The manifests of five published studies."""

from inferbench_core.manifest import parse_manifest
from support.system import ROOT

STUDIES = sorted((ROOT / "examples/studies").glob("*.yaml"))


def suite_in(path):
    (suite,) = parse_manifest(path.read_bytes())
    return suite
