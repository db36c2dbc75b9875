"""Each command that inferbench renders for the default versions of vLLM and SGLang, and for their routers, against
the program's own parser.
"""

import json
import subprocess

import pytest
import yaml

from inferbench_core.deployment import launch, router_launch
from inferbench_core.deployment.topology import ROUTER, list_places
from inferbench_core.engines.adapter import parse_release, tag_of
from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.engines.routers import ROUTERS
from inferbench_core.manifest import Suite, parse_resource
from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from support.engines import EAGLE, calling, everything, layouts, tuned, with_adapters
from support.exports import LAYOUTS, container_of, objects_of
from support.real_engines import PROGRAMS, environment_with
from support.system import CACHE, ROOT

pytestmark = pytest.mark.patient

PYTHONS = {"vllm": PROGRAMS["vllm"] / "vllm-python", "sglang": PROGRAMS["sglang"] / "python3"}


def example_specs():
    for path in sorted((ROOT / "examples").rglob("*.yaml")):
        for document in yaml.safe_load_all(path.read_text()):
            if document.get("apiVersion", "").startswith("inferbench.dev/"):
                found = parse_resource(document)
                yield from (cell.spec for cell in found.cells) if isinstance(found, Suite) else [found.spec]


def needs_its_old_image(engine, default_image):
    """Study 3 pins vLLM 0.11 and sets full_cuda_graph, which later versions replaced with cudagraph_mode."""
    return engine.image != default_image and "full_cuda_graph" in " ".join(engine.args)


def commands_for(engine):
    """A study that pins an older image is rendered for the default one too, as its user may well remove the pin."""
    default_image = ADAPTERS[engine].images["nvidia"][0]
    all_settings = [everything(engine, args=[]), everything(engine, args=[], speculative=EAGLE, prefixCaching=True)]
    all_settings += [with_adapters(engine), *(calling(engine, api) for api in ("embeddings", "rerank"))]
    all_settings += [*layouts(engine), *tuned(engine)]
    commands = set()
    for spec in map(resolve, [*example_specs(), *map(parse_spec, all_settings)]):
        if spec.engine and spec.engine.type == engine and not needs_its_old_image(spec.engine, default_image):
            pinned = spec.replace(engine=spec.engine.replace(image=default_image))
            commands |= {
                tuple(launch.build_pod_command(pinned, is_ipv6, place=place, leader_host="leader").arguments(key="key"))
                for is_ipv6 in (False, True)
                for place in list_places(pinned)
                if place != ROUTER
            }
    return sorted(commands)


def router_commands_for(engine):
    """Each policy that the table names, for each layout that has a router, and an export's routers."""
    commands = []
    for spec in (each for each in map(resolve, map(parse_spec, layouts(engine))) if each.engine.router):
        backends = router_launch.preview_backends(spec)
        for policy in router_launch.kind_of(spec).policies:
            routed = spec.replace(engine=spec.engine.replace(router=spec.engine.router.replace(policy=policy)))
            commands.append(router_launch.build_router_command(routed, backends, "::").arguments(key="key"))
    for name in ("routed", "prefill"):
        commands.append(container_of(objects_of(LAYOUTS[f"{engine}-{name}"]), "router")["args"])
    return commands


@pytest.mark.parametrize("engine", PYTHONS)
def test_the_engines_own_parser_accepts_every_command(engine, tmp_path):
    assert_accepted(PYTHONS[engine], engine, commands_for(engine), environment_with(engine, tmp_path))


@pytest.mark.parametrize("engine", PYTHONS)
def test_the_routers_own_parser_accepts_every_command(engine):
    assert_accepted(CACHE / "engines/routers/bin/python", ADAPTERS[engine].router, router_commands_for(engine))


def test_llama_servers_own_parser_accepts_every_value_of_its_space():
    """It reads its flags in order, and ends at --version."""
    commands = [launch.build_pod_command(resolve(parse_spec(each))).arguments() for each in tuned("llama-cpp")]
    codes = [
        subprocess.run([CACHE / "llama/bin/llama-server", *command, "--version"], capture_output=True).returncode
        for command in [["--flash-attn", "sometimes"], *commands]
    ]
    assert codes == [1] + [0] * len(commands)


def assert_accepted(python, program, commands, environment=None):
    done = subprocess.run(
        [python, "-P", ROOT / "tests/support/engine_parser.py", program],
        input=json.dumps([[*commands[0], "--no-such-flag"], *commands]),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    control, *errors = json.loads(done.stdout.splitlines()[-1])
    assert "--no-such-flag" in control
    assert {" ".join(command): error for command, error in zip(commands, errors, strict=True) if error} == {}
    print(f"{program} accepted {len(commands)} commands")


@pytest.mark.parametrize("engine", PYTHONS)
def test_the_installed_version_is_that_of_the_default_image(engine):
    version = ".".join(map(str, parse_release(tag_of(ADAPTERS[engine].images["nvidia"][0]))))
    assert f"\n{engine}=={version}\n" in (ROOT / f"hack/cpu_engines/{engine}.txt").read_text()


@pytest.mark.parametrize("router", ROUTERS)
def test_the_installed_router_is_that_of_the_default_image(router):
    version = tag_of(ROUTERS[router].image).removeprefix("v")
    assert f"\n{router}=={version}\n" in (ROOT / "hack/cpu_engines/routers.txt").read_text()
