"""Usage: peer.py SHARED_BENCH mlflow|phoenix

The shared benchmark of a peer, which also lists its newest 50 traces, as one JSON line.
"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, sys.argv[1])
import peers  # noqa: E402

NEWEST = 50
figures = {}


class Listing:
    def create_prompt(self):
        """The shared benchmark calls this once the traces are stored."""
        figures["list_ms"] = peers.median_ms(lambda _: len(self.newest()) == NEWEST, [""] * 20)
        return super().create_prompt()


class MLflow(Listing, peers.MLflow):
    def newest(self):
        place = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
        query = {"locations": [place], "max_results": NEWEST, "order_by": ["timestamp_ms DESC"]}
        return json.loads(self.call("/api/3.0/mlflow/traces/search", query))["traces"]


class Phoenix(Listing, peers.Phoenix):
    def newest(self):
        return json.loads(self.call(f"/v1/projects/default/traces?limit={NEWEST}"))["data"]


with tempfile.TemporaryDirectory(dir=".") as scratch:
    peer = {"mlflow": MLflow, "phoenix": Phoenix}[sys.argv[2]](Path(scratch).resolve(), False)
    shared = peers.benchmark(peer, traces=500, batch=25, clients=4)
print(json.dumps(shared | figures))
