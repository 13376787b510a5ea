"""Small files of each format, and plain views of a Trace."""

import gzip
import json
import os
import pickle
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest

DATA = Path(__file__).parent / "data"
INPUTS = Path(os.environ.get("INPUTS") or Path(__file__).parents[3] / "shared" / "inputs")
RMM_HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"


def public(name):
    if not (path := INPUTS / "public" / name).exists():
        pytest.skip("set INPUTS to the folder with the public samples")
    return path


def recorded(name):
    """One of the project's own snapshots, to be changed."""
    return pickle.loads(gzip.decompress((DATA / f"{name}.pickle.gz").read_bytes()))


def changes(trace):
    """The bytes that each event allocates; negative for a free."""
    sizes = trace.sizes[trace.events["block"]]
    return np.where(trace.events["frees"], -sizes, sizes).tolist()


def warned(trace, words):
    """The count in the one warning that has these words."""
    (warning,) = (warning for warning in trace.warnings if words in warning)
    return int(warning.partition(";")[0].rpartition(": ")[2].replace(",", ""))


def rmm_row(action, pointer, size, stream="0", thread=7):
    return f"{thread},10:00:00.000001,{action},{pointer:#x},{size},{stream}\n"


def entry(action, addr, size, stream=0):
    return {"action": action, "addr": addr, "size": size, "stream": stream}


def segment(address, *blocks, device=0):
    """Blocks are (state, size, requested size)."""
    return {
        "device": device,
        "address": address,
        "total_size": sum(size for _, size, _ in blocks),
        "stream": 0,
        "blocks": [{"state": state, "size": n, "requested_size": r} for state, n, r in blocks],
    }


def snapshot(*histories, segments=(), protocol=4):
    return pickle.dumps({"segments": list(segments), "device_traces": list(histories)}, protocol)


def memory_event(ts, addr, nbytes, total, device=0, kind=1, tid=1):
    args = {"Device Type": kind, "Device Id": device, "Addr": addr, "Bytes": nbytes}
    return {"name": "[memory]", "ts": ts, "tid": tid, "args": {**args, "Total Allocated": total}}


def write_safetensors(path, **tensors):
    """Tensors are (dtype, shape, bytes). The body is a hole."""
    header, end = {}, 0
    for name, (dtype, shape, nbytes) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + nbytes]}
        end += nbytes
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return path


GGUF_SIZES = [4 * 256 * 4, 4 * 256 * 2, 4 * 8 * 34, 4 * 144]


def write_gguf(path, **options):
    """Four tensors of 4 × 256 elements: F32, F16, Q8_0 and Q4_K."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "bc", "def"])
    writer.add_token_scores([0.0, 1.0, 2.0])
    writer.add_array("nested", [[1, 2], [3]])
    for kind, nbytes in zip(("F32", "F16", "Q8_0", "Q4_K"), GGUF_SIZES, strict=True):
        data = np.zeros((4, nbytes // 4), np.uint8)
        writer.add_tensor(kind, data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def onnx_tensor(name, shape, dtype="float32"):
    return onnx.numpy_helper.from_array(np.zeros(shape, dtype), name)


def onnx_graph(*tensors, nodes=()):
    return onnx.helper.make_graph(nodes, "graph", [], [], tensors)


def onnx_bytes(*tensors, nodes=()):
    return onnx.helper.make_model(onnx_graph(*tensors, nodes=nodes)).SerializeToString()
