"""The engines, by name."""

from reverie.engines import EngineName, EngineOptions
from reverie.engines.local import LocalEngine
from reverie.engines.mpi_ranks import MPIEngine
from reverie.engines.pool import Pool
from reverie.engines.ray_cluster import RayEngine


def open_engine(name: EngineName, options: EngineOptions) -> Pool:
    engines: dict[str, type[Pool]] = {"local": LocalEngine, "ray": RayEngine, "mpi": MPIEngine}
    return engines[name](options)
