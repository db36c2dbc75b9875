from inferbench_core.engines.adapter import Adapter, Launch


def arguments(launch: Launch) -> list[str]:
    return [
        launch.weights,
        *("--served-model-name", launch.model_name),
        *("--host", launch.host),
        *("--port", str(launch.port)),
        *("--tensor-parallel-size", str(launch.gpu_count)),
    ]


# The image's entrypoint differs between versions, and `vllm serve MODEL` works in all of them.
ADAPTER = Adapter(["vllm", "serve"], arguments, gpu_image="vllm/vllm-openai:v0.31.0", needs_shared_memory=True)
