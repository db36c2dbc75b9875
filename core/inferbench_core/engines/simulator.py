from inferbench_core.engines.adapter import Adapter, Launch


def arguments(launch: Launch) -> list[str]:
    return [
        *("--model", launch.model_name),
        *("--host", launch.host),
        *("--port", str(launch.port)),
        *("--gpus", str(max(launch.gpu_count, 1))),
    ]


ADAPTER = Adapter(["python", "-m", "inferbench_simulator", "engine"], arguments)
