"""Run `reverie` on a real two-node Ray. One node is killed in mid-run, and then a new one joins.

Arguments: the toy's gate, the folder of its code, the run folder, and then the command line.
"""

import os
import shutil
import sys
from pathlib import Path

from helpers import rows_written, start_cli, wait_until

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ |= {"RAY_worker_niceness": "0"}  # else the other tests starve its workers
from ray.cluster_utils import Cluster

NODE = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 100 * 2**20}
gate, code, folder = map(Path, sys.argv[1:4])
away = code.with_name("away")

cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
try:
    doomed = cluster.add_node(**NODE)
    os.environ["RAY_ADDRESS"] = cluster.address
    gate.mkdir()
    run = start_cli(*sys.argv[4:], "--engine", "ray", "--out", folder)
    wait_until(lambda: rows_written(folder) >= 2 and len(list(gate.iterdir())) == 2)
    code.rename(away)  # so the new node has the environment only if it is sent
    cluster.remove_node(doomed, allow_graceful=False)
    cluster.add_node(**NODE)
    wait_until(lambda: len(list(gate.iterdir())) == 3)
    gate.rename(gate.with_name("open"))
    print(run.communicate(timeout=200)[1], file=sys.stderr)
    sys.exit(run.returncode)
finally:
    cluster.shutdown()
    if away.exists():
        away.rename(code)
    for path in (gate, gate.with_name("open")):
        shutil.rmtree(path, ignore_errors=True)
