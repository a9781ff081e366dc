"""TensorBoard's records. They are plain bytes here, so that resuming can cut the file back."""

import struct
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from reverie.core.arrays import Array
from reverie.runtime import imports


class Histogram(NamedTuple):
    edges: Array
    counts: Array


def record(metrics: Mapping[str, Any], histograms: Mapping[str, Histogram], first: bool) -> bytes:
    """One iteration's numbers. The first record of a file also says what the file is."""
    if "tensorboardX" not in sys.modules:
        with imports.hiding("torch"):  # which it would import, in seconds, for a type hint
            imports.load("tensorboardX")
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), step=metrics["iteration"])
    for name, value in metrics.items():
        if isinstance(value, int | float) and name != "iteration":
            event.summary.value.add(tag=name, simple_value=value)
    for name, (edges, counts) in histograms.items():
        middles, histogram = (edges[1:] + edges[:-1]) / 2, event.summary.value.add(tag=name).histo
        histogram.min, histogram.max, histogram.num = edges[0], edges[-1], counts.sum()
        histogram.sum, histogram.sum_squares = counts @ middles, counts @ middles**2
        histogram.bucket_limit.extend(edges[1:].tolist())
        histogram.bucket.extend(counts.tolist())
    header = [Event(wall_time=event.wall_time, file_version="brain.Event:2")] if first else []
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part))
        for content in (message.SerializeToString() for message in [*header, event])
        for part in (struct.pack("<Q", len(content)), content)
    )
