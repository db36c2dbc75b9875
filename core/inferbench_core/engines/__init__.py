"""The engines that inferbench can start, a file each."""

from inferbench_core.engines import llama_cpp, simulator, vllm
from inferbench_core.engines.adapter import Adapter, Launch
from inferbench_core.spec import Spec

ADAPTERS: dict[str, Adapter] = {"vllm": vllm.ADAPTER, "llama-cpp": llama_cpp.ADAPTER, "simulator": simulator.ADAPTER}


def adapter(spec: Spec) -> Adapter:
    assert spec.engine, "an endpoint has no engine"
    return ADAPTERS[spec.engine.type]


def arguments(spec: Spec, weights: str, host: str, port: int) -> list[str]:
    assert spec.engine, "an endpoint has no engine"
    launch = Launch(spec.model.name, weights, spec.gpu.count if spec.gpu else 0, host, port)
    return [*adapter(spec).arguments(launch), *spec.engine.args]
