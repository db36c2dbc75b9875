from dataclasses import replace

from inferbench_simulator.allocation import Holder, Node, allocate, parse_holders, parse_node


def holder(name, gpu_count):
    return Holder(f"uid-{name}", "team", name, "engine", gpu_count)


def test_a_node_is_read_from_its_labels():
    labels = {"nvidia.com/gpu.product": "NVIDIA-A30", "nvidia.com/gpu.count": "4", "nvidia.com/gpu.memory": "24576"}
    assert parse_node({"metadata": {"name": "n", "labels": labels}}) == Node("n", "NVIDIA A30", 4, 24576)


def test_only_containers_with_gpus_hold_any():
    containers = [
        {"name": "bare"},
        {"name": "sidecar", "resources": {"limits": {"cpu": "1", "nvidia.com/gpu": "0"}}},
        {"name": "engine", "resources": {"limits": {"nvidia.com/gpu": "2"}}},
    ]
    pod = {
        "metadata": {"uid": "uid-a", "namespace": "team", "name": "a"},
        "spec": {"containers": containers},
        "status": {"podIP": "127.0.0.1"},
    }
    [found] = parse_holders({"items": [pod]})
    assert (found, found.ip) == (holder("a", 2), "127.0.0.1")


def test_a_holder_keeps_its_gpus_as_others_come_and_go():
    a, b, c = holder("a", 1), holder("b", 2), holder("c", 2)
    first = allocate({}, [a, b], 4)
    assert first == {a: [0], b: [1, 2]}
    assert allocate(first, [c, b], 4) == {b: [1, 2], c: [0, 3]}


def test_a_newcomer_waits_until_enough_gpus_are_free():
    a, b = holder("a", 1), holder("b", 2)
    crowded = allocate({a: [0]}, [b, a], 2)
    assert crowded == {a: [0], b: []}
    assert allocate(crowded, [b], 2) == {b: [0, 1]}


def test_a_new_address_is_followed_and_moves_no_gpu():
    a = holder("a", 1)
    [(moved, gpus)] = allocate({a: [3]}, [replace(a, ip="127.0.0.2")], 4).items()
    assert (moved.ip, gpus) == ("127.0.0.2", [3])
