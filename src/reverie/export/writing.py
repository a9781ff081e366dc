"""`reverie export`: opening an agent, and writing its policy or its model as an ONNX file."""

import importlib.metadata
import os
from pathlib import Path

import jax

from reverie.agents import agent_file, loading
from reverie.agents.protocols import Overrides
from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten
from reverie.runtime import imports
from reverie.storage import files, versions


def export(
    agent: str | os.PathLike[str], out: Path, settings: Values | None = None, model: bool = False
) -> Path:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"--out must end in .onnx, and {out} does not.")
    saved = agent_file.read(agent_file.locate(agent))
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its maker
    for module in "onnx", "onnxruntime":
        imports.require(module, ".[onnx]", "Exporting")
    from reverie.export import agent_graph, checking, model_graph

    if not model:
        agent_graph.require_exportable(saved.bundle)
    command = ["reverie", "export", os.fspath(agent), "--out", str(out)]
    command += ["--model"] if model else []
    overrides = Overrides(flatten(settings), command=command, plans=False)
    saved = loading.configured(saved, overrides)
    with files.reserved(out) as partial, jax.enable_x64(False):
        bundle = saved.bundle if model else agent_graph.exported_policy(saved.bundle)
        pools = not model and loading.pools_frames(saved)
        graph = model_graph.build(bundle) if model else agent_graph.build(bundle, pools)
        facts = (versions.ONNX_MODEL if model else versions.ONNX).stamp()
        facts |= {"env": saved.env.id or "", "reverie": importlib.metadata.version("reverie")}
        for key, value in facts.items():
            graph.metadata_props.add(key=key, value=str(value))
        partial.write_bytes(graph.SerializeToString())
        if model:
            checking.check_model(partial, bundle)
        else:
            checking.check_agent(partial, bundle, pools)
    return out
