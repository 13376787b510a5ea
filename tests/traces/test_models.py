import gzip
import json
import struct
import tracemalloc

import gguf
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx.helper import make_node, make_tensor
from trace_samples import (
    GGUF_SIZES,
    onnx_bytes,
    onnx_graph,
    onnx_tensor,
    warned,
    write_gguf,
    write_safetensors,
)

from allocbench.traces import read

SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")


def sizes(path):
    return read(path).sizes.tolist()


@pytest.fixture
def index(tmp_path, save):
    write_safetensors(tmp_path / SHARDS[0], a=("BF16", [1 << 20, 1 << 14], 1 << 35))
    write_safetensors(tmp_path / SHARDS[1], b=("F8_E4M3", [3], 3), c=("F4", [4], 2))
    weight_map = {"a": SHARDS[0], "b": SHARDS[1], "c": SHARDS[1]}
    return save(json.dumps({"weight_map": weight_map}), "model.safetensors.index.json")


def test_safetensors_from_its_library(save):
    tensors = {"w": np.zeros((3, 5), "f4"), "scalar": np.zeros((), "i8"), "mask": np.zeros(7, "?")}
    content = safetensors.numpy.save({**tensors, "empty": np.zeros((0, 4))}, {"format": "pt"})
    for trace in (read(save(content)), read(save(gzip.compress(content)))):
        assert (sorted(trace.sizes), warned(trace, "empty")) == ([7, 8, 60], 1)


@pytest.mark.parametrize("magic", [b"\x1f\x8b", b"\x1f\x8b\x08", b"\xff\xfe", b"\x08\x01\x12"])
def test_safetensors_whose_header_length_spells_a_magic(save, magic):
    header = b'{"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}'
    content = magic.ljust(8, b"\0") + header.ljust(int.from_bytes(magic, "little")) + b"1"
    assert sizes(save(content)) == sizes(save(gzip.compress(content))) == [1]


def test_shards_by_index_or_folder(index, tmp_path):
    assert sizes(index) == sizes(tmp_path) == [1 << 35, 3, 2]
    assert "shard 2 of 2" in read(tmp_path / SHARDS[1]).warnings[0]
    index.unlink()
    assert sizes(tmp_path) == [1 << 35, 3, 2]


def test_faults_in_a_shard_name_it(index, tmp_path, refusal):
    shard = tmp_path / SHARDS[1]
    shard.write_bytes(shard.read_bytes()[:-1])
    assert f"{shard.name}: is a truncated" in refusal(index)
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert f"{shard.name}: is a Git LFS pointer" in refusal(index)
    write_safetensors(shard, b=("U8", [3], 3))
    assert "no shard holds (1, such as 'c')" in refusal(index)
    shard.unlink()
    assert f"{shard.name} is missing" in refusal(index)
    index.unlink()
    assert f"{shard.name} is missing" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("pytorch_model.bin", "PyTorch checkpoint"),
        ("../x", "outside its folder"),
        (1, "file names"),
    ],
)
def test_bad_index(save, refusal, shard, cause):
    assert cause in refusal(save(json.dumps({"weight_map": {"a": shard}})))


def test_folder_counts_one_model_once(tmp_path, save, refusal):
    save("x", "pytorch_model.bin")
    assert "PyTorch checkpoint" in refusal(tmp_path)
    save(onnx_bytes(onnx_tensor("w", 3)), "model.onnx")
    write_safetensors(tmp_path / "model.safetensors", w=("F32", [2], 8))
    assert sizes(tmp_path) == [8]
    write_safetensors(tmp_path / "model.fp16.safetensors", w=("F16", [2], 4))
    assert "both hold 'w'" in refusal(tmp_path)


def write_each(folder, *stems):
    """A file for each stem, with 8 bytes under a name of its own."""
    for stem in stems:
        (folder / stem).parent.mkdir(exist_ok=True)
        write_safetensors(folder / f"{stem}.safetensors", **{stem: ("F32", [2], 8)})


def test_the_same_weights_under_other_names(tmp_path, refusal):
    write_each(tmp_path, "consolidated")
    assert (sizes(tmp_path), read(tmp_path).warnings) == ([8], ())
    write_each(tmp_path, "model")
    assert (sizes(tmp_path), warned(read(tmp_path), "consolidated")) == ([8], 1)
    write_each(tmp_path, "open_clip")
    assert "same weights under other names" in refusal(tmp_path)


@pytest.mark.parametrize(("first", "count"), [(1, "000003"), (0, "00003"), (0, "00002")])
def test_shard_numberings(tmp_path, refusal, first, count):
    stems = [f"model-{first + i:05}-of-{count}" for i in range(3)]
    write_each(tmp_path, *stems)
    assert sizes(tmp_path) == [8, 8, 8]
    assert ("last shard" in read(tmp_path).warnings[0]) == (count == "00003")
    (tmp_path / f"{stems[1]}.safetensors").unlink()
    assert f"{stems[1]}.safetensors is missing" in refusal(tmp_path)


def test_models_in_subfolders_are_named(tmp_path, refusal):
    write_each(tmp_path, "unet/model", "vae/model", ".cache/model")
    assert "subfolders ('unet/', 'vae/')" in refusal(tmp_path)
    write_each(tmp_path, "lora")
    assert (sizes(tmp_path), warned(read(tmp_path), "'unet/', 'vae/'")) == ([8], 2)


def test_files_that_the_index_leaves_out_are_named(index, tmp_path):
    assert read(tmp_path).warnings == ()
    write_each(tmp_path, "vision")
    assert warned(read(tmp_path), "vision.safetensors") == 1


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_gguf_quantised_types(tmp_path, order):
    assert sizes(write_gguf(tmp_path / "model", endianess=order)) == GGUF_SIZES


def test_split_gguf(tmp_path, refusal):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=3)
    first, second = sorted(tmp_path.iterdir())
    assert sizes(first) == sizes(second) == sizes(tmp_path) == GGUF_SIZES
    renamed = second.rename(tmp_path / "renamed")
    assert f"{second.name} is missing" in refusal(first)
    assert "one of 2 parts" in refusal(renamed)


def test_truncated_gguf(tmp_path, save, refusal):
    content = write_gguf(tmp_path / "model").read_bytes()
    for length in (10, 100, len(content) - 40):
        assert "truncated" in refusal(save(content[:length]))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (struct.pack("<IQ", gguf.GGUFValueType.UINT8, 1 << 62), "truncated"),
        (struct.pack("<IQ", gguf.GGUFValueType.STRING, 1 << 62), "strings in the header"),
        (struct.pack("<IQ", gguf.GGUFValueType.ARRAY, 1) * 100, "nested arrays"),
    ],
    ids=["numbers", "strings", "nesting"],
)
def test_gguf_arrays_are_bounded(save, refusal, array, cause):
    header = struct.pack("<4sIQQQ1sI", b"GGUF", 3, 1, 1, 1, b"k", gguf.GGUFValueType.ARRAY)
    assert cause in refusal(save(header + array))


def test_onnx_types_and_subgraphs(save):
    nodes = [
        make_node("If", [], [], then_branch=onnx_graph(onnx_tensor("inner", 5, "bool"))),
        make_node("Constant", [], [], value=onnx_tensor("c", 2, "int64")),
    ]
    tensors = [
        onnx_tensor("w", (3, 4)),
        make_tensor("listed", onnx.TensorProto.DOUBLE, [2], [1.0, 2.0]),
        make_tensor("packed", onnx.TensorProto.INT4, [5], [1] * 5),
    ]
    trace = read(save(onnx_bytes(*tensors, nodes=nodes)))
    assert (trace.sizes.tolist(), warned(trace, "16 bytes in all")) == ([48, 16, 3, 5], 1)
    assert sizes(save(onnx_bytes(nodes=nodes[1:]))) == [16]


SPARSE = onnx.helper.make_sparse_tensor(onnx_tensor("v", 2), onnx_tensor("i", 2, "int64"), [9])


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"value": onnx_tensor("c", 5)}, [20]),
        ({"value_float": 0.0}, [4]),
        ({"value_floats": [1.0] * 3}, [12]),
        ({"value_int": 0}, [8]),
        ({"value_ints": [1, 2]}, [16]),
        ({"value_strings": ["a"]}, []),
        ({"sparse_value": SPARSE}, [8, 16]),
    ],
)
def test_onnx_constants(save, value, expected, in_function):
    first, node = make_node("Constant", [], [], value_int=1), make_node("Constant", [], [], **value)
    model = onnx.helper.make_model(onnx_graph(nodes=[first]))
    (model.functions.add() if in_function else model.graph).node.append(node)
    assert sizes(save(model.SerializeToString())) == [8, *expected]
    model.graph.initializer.append(onnx_tensor("w", 1))
    trace = read(save(model.SerializeToString()))
    assert (trace.sizes.tolist(), warned(trace, f"of {8 + sum(expected)} bytes")) == ([4], 2)


def test_onnx_external_data_need_not_be_there(tmp_path):
    model, path = onnx.load_from_string(onnx_bytes(onnx_tensor("w", 1024))), tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    assert (sizes(path), read(path).warnings) == ([4096], ())
    (tmp_path / "weights").unlink()
    assert (sizes(path), warned(read(path), "missing")) == ([4096], 1)


def test_onnx_weights_stay_out_of_memory(save):
    path = save(onnx_bytes(onnx_tensor("w", 8 << 20)))
    tracemalloc.start()
    found = sizes(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [32 << 20]
    assert peak_bytes < 16 << 20


def test_bad_onnx(save, refusal):
    assert "truncated" in refusal(save(onnx_bytes(onnx_tensor("w", 100))[:200]))
    graph = onnx_graph(onnx_tensor("w", 1))
    for _ in range(22):
        graph = onnx_graph(nodes=[make_node("Loop", [], [], body=graph)])
    assert "nested messages" in refusal(save(onnx_bytes(nodes=graph.node)))
