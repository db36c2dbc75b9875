from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """What an engine is asked to serve, and where."""

    model_name: str
    weights: str  # a hub id, or a path as the engine sees it
    gpu_count: int
    host: str
    port: int


@dataclass(frozen=True)
class Adapter:
    """All that inferbench knows about one engine."""

    program: list[str]
    arguments: Callable[[Launch], list[str]]
    gpu_image: str | None = None  # None: inferbench's own image
    cpu_image: str | None = None
    image_runs_program: bool = False  # then a container passes the arguments only
    health_path: str = "/health"
    needs_shared_memory: bool = False
