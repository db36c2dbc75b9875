"""Checks the docs' commands, chart values and Python.

docs/internals/contributing.md#tests-of-the-docs says which of them are run and which are only parsed.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import click
import httpx
import pytest
import yaml

from inferbench_cli.main import main
from inferbench_cli.sources import cluster, folders
from inferbench_core.spec.benchmark_spec import KIND
from support.manual import CHART, PAGES, TUTORIAL, blocks, page_name, spans
from support.stored import inferbench
from support.system import CACHE, ROOT, background, eventually, free_port

pytestmark = pytest.mark.patient

STORED = ROOT / "tests/formats/1"
VARIABLES = {"REGISTRY": "registry.example", "GITHUB_STEP_SUMMARY": "summary.md"}
IMAGE = "registry.example/inferbench:" + yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
EMBEDDED_IMAGE = "localhost/inferbench:dev"
PATH = os.pathsep.join([str(CACHE / "kubernetes/bin"), str(CACHE / "gitops/bin"), os.environ["PATH"]])


def call(*words, **options):
    done = subprocess.run(words, text=True, capture_output=True, env=os.environ | {"PATH": PATH}, **options)
    assert done.returncode == 0, f"{words}: {done.stderr}"
    return done.stdout


@pytest.fixture(autouse=True)
def _checkout(tmp_path, monkeypatch):
    """Set up a reader's folder with the files that the pages assume. Stored results stand in for those in a cluster."""
    for name in ("argocd", "charts", "crds", "examples", "hack"):
        (tmp_path / name).symlink_to(ROOT / name)
    for block in blocks("manifest"):
        (tmp_path / f"{yaml.safe_load(block.text)['metadata']['name']}.yaml").write_text(block.text)
    for name in "ab":
        shutil.copytree(STORED / "benchmark", tmp_path / "results" / name)
    shutil.copy(ROOT / "tests/unit/cli/importing/vllm/sweep.json", tmp_path / "sweep-1.json")

    def stored(kind, name, places):
        return folders.find(str(STORED / ("benchmark" if kind == KIND else "suite")), places)

    monkeypatch.setattr(cluster, "find", stored)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.chdir(tmp_path)


def commands(text):
    """Yield each command's words, without redirections, and with variables and wildcards expanded."""
    for line in Template(text.replace("\\\n", "")).substitute(VARIABLES).splitlines():
        for command in line.split("&&"):
            words = shlex.split(re.sub(r" >>? ?\S+", "", command), comments=True)
            assert "|" not in words, "the command after a pipe would not be checked"
            if words:
                yield [str(each) for word in words for each in (Path().glob(word) if "*" in word else [word])]


def is_cluster_verb(verb):
    return bool(re.search(rf"(?m)^\s*([\w |]+\| )?{verb}\b[\w |]*\)", (ROOT / "hack/cluster").read_text()))


class Shell(contextlib.ExitStack):
    """This class has a method for each program that a block may call, which runs or checks the command."""

    def check(self, program, *arguments):
        method = program.replace("/", "_")
        assert method in vars(Shell), f"no check knows {program}"
        getattr(self, method)(*arguments)

    def hack_cluster(self, verb, *command):
        assert is_cluster_verb(verb), verb
        if command[:1] == ("helm",):
            assert verb == "exec"
            self.helm(*command[1:], image=EMBEDDED_IMAGE)
        elif command:
            assert verb == "exec"
            self.check(*command)

    def inferbench(self, name, *arguments):
        given = main.get_command(None, name).make_context(name, list(arguments))
        with given:
            text = given.params["file"].read().decode() if name == "run" and given.params["file"] else ""
        if (
            given.params.get("url") or name == "init"
        ):  # With a model's name, `init` checks the flags and asks no server.
            printed = inferbench("init", "--model", "org/model", *arguments) if arguments else inferbench("init")
            assert inferbench("plan", "-", input=printed.stdout).exit_code == 0, printed.stderr
            return
        # test_reading.py lists a cluster's past runs on a real API server.
        reads_history = (name == "list" or "--trend" in arguments) and "ibench/NAME" in arguments
        needs_a_host = name == "doctor" or reads_history or "://" in text + "".join(arguments)
        if needs_a_host or (name == "run" and not given.params["simulate"] and "type: simulator" not in text):
            assert not text or inferbench("plan", "-", input=text).exit_code == 0
            return
        done = inferbench(name, *arguments)
        # On a busy machine, a run in real time is not Valid.
        assert done.exit_code == 0 or (name == "run" and ": Succeeded" in done.stdout), done.output

    def kubectl(self, *arguments):
        call("kubectl", *arguments, "--help")  # it parses every flag, and asks no server
        line, surface = " ".join(arguments), (ROOT / "surface.yaml").read_text()
        for file in re.findall(r"(?:-f|--patch-file) (\S+)", line):
            assert Path(file).exists(), file
        for path in re.findall(r"jsonpath=\{(\S+)\}", line):
            assert f"\nibench{path}:" in surface, path
        for condition in re.findall(r"condition=(\w+)", line):
            assert f"| `{condition}` |" in (ROOT / "docs/how-to/runs.md").read_text()

    def helm(self, verb, *arguments, image=IMAGE):
        call("helm", verb, *arguments, "--help")
        if (verb, arguments[0]) == ("upgrade", "--install"):
            verb, arguments = "install", arguments[1:]
        elif verb == "upgrade":  # it takes its values from the release, which a template lacks
            assert "kind: Deployment" in call("helm", "template", *arguments[:2])
            return
        assert verb == "install" and image in call("helm", "template", *arguments)

    def docker(self, *arguments):
        assert arguments in (("build", "--tag", IMAGE, "."), ("push", IMAGE))

    def pip(self, *arguments):
        assert arguments == ("install", "."), "test_install.py installs the checkout, and nothing else"

    def make(self, *arguments):
        call("make", "--dry-run", *arguments, cwd=ROOT)

    def python(self, *arguments):
        assert arguments[:3] == ("-m", "inferbench_simulator", "engine")
        self.port, log = free_port(), Path("engine.log")
        self.enter_context(background(log, sys.executable, *arguments, "--port", self.port))

        def is_up():
            with contextlib.suppress(httpx.ConnectError):
                return httpx.get(f"http://127.0.0.1:{self.port}/health").is_success

        eventually(is_up, log.read_text)

    def curl(self, no_buffer, url, data, body):
        assert (no_buffer, data, url.partition("/")[0]) == ("-N", "-d", "127.0.0.1:8000")
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = httpx.post(f"http://127.0.0.1:{self.port}/{url.partition('/')[2]}", content=body, headers=headers)
        assert reply.text.endswith("data: [DONE]\n\n")


def check_commands(text):
    with Shell() as shell:
        for command in commands(text):
            shell.check(*command)


@pytest.mark.parametrize("block", [block for block in blocks("sh") if block.page != TUTORIAL], ids=str)
def test_a_block_of_commands(block):
    check_commands(block.text)


def test_the_tutorial_from_start_to_end():
    check_commands("".join(block.text for block in blocks("sh") if block.page == TUTORIAL))
    for report in ("report.html", "batches.html"):
        assert "simulated" in Path(report).read_text()


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_a_command_in_a_sentence(page):
    """Check only the verb and the flags, because a command in a sentence may lack its arguments."""
    for span in spans(page):
        match shlex.split(span) if re.match(r"[\w./=-]+ [^{]+$", span) else []:
            case ["inferbench", name, *arguments]:
                command = main.get_command(click.Context(main), name)
                known = {flag for each in command.params for flag in each.opts}
                assert {word for word in arguments if word.startswith("-")} <= known, span
            case ["kubectl" | "helm" | "flux", *_] as words:
                call(*words, "--help")
            case ["python" | ".venv/bin/python", *arguments]:
                call(sys.executable, *arguments, "--help", cwd=ROOT)
            case ["make", *arguments] | [_, "make", *arguments]:
                Shell().make(*arguments)
            case ["hack/cluster", verb, *_] if verb != "...":
                assert is_cluster_verb(verb), span


@pytest.mark.parametrize("block", blocks("values"), ids=str)
def test_the_chart_takes_the_values_and_they_change_it(block):
    template = ("helm", "template", "inferbench", CHART, "--set=crds.install=false")
    assert call(*template, "--values=-", input=block.text) != call(*template)


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_python_runs(block):
    names = {}
    exec(block.text, names)
    assert not names["frames"].points.empty
