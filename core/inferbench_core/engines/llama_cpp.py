from inferbench_core.engines.adapter import Adapter, Launch
from inferbench_core.locations import is_path


def arguments(launch: Launch) -> list[str]:
    return [
        *("--model" if is_path(launch.weights) else "--hf-repo", launch.weights),
        *("--alias", launch.model_name),
        *("--host", launch.host),
        *("--port", str(launch.port)),
        "--metrics",
    ]


ADAPTER = Adapter(
    ["llama-server"],
    arguments,
    gpu_image="ghcr.io/ggml-org/llama.cpp:server-cuda-b11960",
    cpu_image="ghcr.io/ggml-org/llama.cpp:server-b11960",
    image_runs_program=True,
)
