import json

import pytest

from inferbench_operator.identity import Family, Owner, run_id
from inferbench_operator.manifests import GPU_TOLERATION, Image, engine_pod, loadgen_job
from inferbench_operator.merge import merge
from inferbench_operator.store import MEASUREMENT_ROW_BYTES, RUN_ROW_BYTES, row_allowance
from support.pipeline import spec

OWNER = Owner("team", "first", "uid-1")
FAMILY = Family(OWNER, "abcd1234", attempt=2)


def pod(**fields):
    return engine_pod(FAMILY, spec(**fields), Image("inferbench:1"), deadline_s=60)


def test_vllm_gets_its_gpus():
    found = pod(gpu={"model": "l4", "count": 2}, engine={"args": ["--max-model-len", "4096"]})
    (container,) = found["spec"]["containers"]
    assert " ".join(container["command"] + container["args"]) == (
        "vllm serve test-model --served-model-name test-model --host 0.0.0.0 --port 8000 --tensor-parallel-size 2 "
        "--max-model-len 4096"
    )
    assert (found["metadata"]["name"], found["metadata"]["ownerReferences"][0]["uid"]) == (
        "first-abcd1234-engine-2",
        "uid-1",
    )
    assert container["resources"] == {"limits": {"nvidia.com/gpu": 2}}
    assert found["spec"]["tolerations"] == [GPU_TOLERATION]
    assert found["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] == {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": "nvidia.com/gpu.product", "operator": "In", "values": ["NVIDIA-L4"]}]}
        ]
    }
    assert container["volumeMounts"] == [{"name": "inferbench-shm", "mountPath": "/dev/shm"}]


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("pvc://models/a/b.gguf", ["--model", "/inferbench/weights/a/b.gguf"]),
        ("org/repo:Q4", ["--hf-repo", "org/repo:Q4"]),
    ],
)
def test_llama_cpp_keeps_its_images_entrypoint(source, arguments):
    (container,) = pod(engine={"type": "llama-cpp"}, model={"name": "m", "source": source})["spec"]["containers"]
    assert ("command" in container, "resources" in container, container["args"][:2]) == (False, False, arguments)
    assert "cuda" not in container["image"]


def test_each_pod_mounts_only_its_own_claim_and_read_only():
    fields = {"gpu": {}, "model": {"name": "m", "source": "pvc://big", "tokenizer": "pvc://small/t"}}
    engine, loadgen = json.dumps(pod(**fields)), json.dumps(loadgen_job(FAMILY, spec(**fields), Image("i"), 60))
    assert '{"claimName": "big", "readOnly": true}' in engine
    assert '{"claimName": "small", "readOnly": true}' in loadgen
    assert (engine.count("claimName"), loadgen.count("claimName")) == (1, 1)


def test_arguments_are_not_expanded_by_the_kubelet():
    assert pod(gpu={}, engine={"args": ["$(HF_TOKEN)"]})["spec"]["containers"][0]["args"][-1] == "$$(HF_TOKEN)"


def test_a_template_adds_to_the_pod_but_cannot_undo_what_a_run_relies_on():
    template = {
        "metadata": {"name": "mine", "namespace": "kube-system", "labels": {"team": "a", "inferbench.dev/role": "x"}},
        "spec": {
            "restartPolicy": "Always",
            "automountServiceAccountToken": True,
            "activeDeadlineSeconds": 10**9,
            "tolerations": [{"key": "spot"}],
            "containers": [{"name": "engine", "resources": {"limits": {"memory": "8Gi"}}}],
        },
    }
    found = pod(gpu={}, engine={"podTemplate": template})
    metadata, pod_spec = found["metadata"], found["spec"]
    assert (metadata["name"], metadata["namespace"]) == ("first-abcd1234-engine-2", "team")
    assert metadata["labels"] == FAMILY.labels("engine") | {"team": "a"}
    assert (pod_spec["restartPolicy"], pod_spec["automountServiceAccountToken"], pod_spec["activeDeadlineSeconds"]) == (
        "Never",
        False,
        60,
    )
    assert pod_spec["tolerations"] == [{"key": "spot"}, GPU_TOLERATION]
    assert pod_spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1, "memory": "8Gi"}


def test_a_templates_node_affinity_narrows_the_choice_of_gpu():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}}
    found = pod(gpu={"model": "A10G"}, engine={"podTemplate": {"spec": {"affinity": affinity}}})["spec"]["affinity"]
    terms = found["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert [[each["values"] for each in term["matchExpressions"]] for term in terms] == [
        [[zone], ["NVIDIA-A10G"]] for zone in "ab"
    ]


def test_a_simulator_from_another_image_is_still_restricted():
    (container,) = pod(engine={"type": "simulator", "image": "mirror/inferbench:1"})["spec"]["containers"]
    assert (container["image"], container["securityContext"]["runAsNonRoot"]) == ("mirror/inferbench:1", True)


@pytest.mark.parametrize(
    ("base", "patch", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"args": ["a"]}, {"args": ["b"]}, {"args": ["b"]}),
        (
            {"env": [{"name": "A", "value": "1"}]},
            {"env": [{"name": "B"}]},
            {"env": [{"name": "A", "value": "1"}, {"name": "B"}]},
        ),
        ({"env": [{"name": "A"}]}, {"env": [{"name": "A", "$patch": "delete"}]}, {"env": []}),
        ({"a": {"b": 1}}, {"a": {"$patch": "replace", "c": 2}}, {"a": {"c": 2}}),
        ({"a": {"b": 1}}, {"a": {"$patch": "delete"}}, {}),
    ],
)
def test_strategic_merge(base, patch, merged):
    assert merge(base, patch) == merged


def test_a_resource_made_again_or_edited_back_gets_other_names():
    assert len({run_id(OWNER, 1), run_id(OWNER, 3), run_id(Owner("team", "first", "uid-2"), 1)}) == 3


@pytest.mark.parametrize("planned", [1, 3, 40])
def test_a_run_never_stores_more_rows_than_its_budget(planned):
    used = 0
    for left in range(planned, 0, -1):
        used += row_allowance(used, left)
    assert used == min(RUN_ROW_BYTES, planned * MEASUREMENT_ROW_BYTES)
