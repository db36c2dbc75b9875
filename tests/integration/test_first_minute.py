"""`inferbench run --url` as a process, against a server that has no tokenizer to offer."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.server import answer_at_once, serving
from support.stored import inferbench
from support.system import free_port

PROGRAM = Path(sys.executable).with_name("inferbench")


async def test_a_server_needs_only_its_address_and_a_second_run_keeps_the_first(tmp_path):
    async def list_models(call):
        body = json.dumps({"data": [{"id": "org/Tiny.1"}] if call.path == "/v1/models" else []}).encode()
        call.writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    async def answer(call):
        if call.path == "/tokenize":
            call.writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
        else:
            await answer_at_once(call)

    async with serving(answer, answer_get=list_models) as served, serving() as hub:
        flags = ["--url", served.url.removeprefix("http://") + "/v1/", "--requests", "2", "--input-tokens", "20"]
        variables = {"INFERBENCH_API_KEY": "hunter2", "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0"}
        options = {"cwd": tmp_path, "env": os.environ | variables, "text": True, "capture_output": True}
        first, _, printed = await asyncio.gather(
            *(asyncio.to_thread(subprocess.run, [PROGRAM, verb, *flags], **options) for verb in ("run", "run", "init"))
        )
    assert "1 client: " in first.stderr and "counted in words" in " ".join(first.stderr.split()), first.stderr
    assert hub.asked == []
    assert {call.headers["authorization"] for call in served.calls} == {"Bearer hunter2"}
    stored = [json.loads(each.read_text()) for each in tmp_path.glob("results/tiny-1/*/result.json")]
    assert [each["status"]["results"][0]["requests"]["succeeded"] for each in stored] == [2, 2]
    assert [each["spec"] for each in stored] == [yaml.safe_load(printed.stdout)["spec"]] * 2
    assert "this is the newest" in inferbench("report", tmp_path / "results/tiny-1").stderr


@pytest.mark.parametrize("flags", [(), ("--model", "m")])
def test_an_address_where_nothing_listens_leaves_no_folder(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    done = inferbench("run", "--url", f"127.0.0.1:{free_port()}", *flags)
    assert done.exit_code == 2 and "does not answer" in done.stderr and "--url has its port" in done.stderr
    assert list(tmp_path.iterdir()) == []
