"""The present version of every stored format, and how each older one is brought up to it."""

from reverie.storage import migrations
from reverie.storage.formats import Format

_AGENT_UPGRADES = {1: migrations.agent_from_1, 2: migrations.agent_from_2}
AGENT = Format("agent", 3, _AGENT_UPGRADES, longest_header=2**23, expansion=16)
CHECKPOINT = Format("checkpoint", 3, {1: migrations.manifest_from_1, 2: migrations.manifest_from_2})
STATE = Format("state", 3, {1: migrations.state_from_1, 2: migrations.state_from_2})
CONFIG = Format("config", 2, {1: migrations.config_file_from_1})
EPISODES = Format("episodes", 1)
RUN = Format("run", 1)
FINAL_EVAL = Format("verdict", 1)
LEDGER = Format("steps", 1)
ONNX = Format("onnx", 1)
ONNX_MODEL = Format("onnx-model", 1)
