import contextlib
import gzip
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
from network.rationals import assert_encloses, exactly
from onnx import helper, numpy_helper

from layerproof.errors import ModelError
from layerproof.network import Network, onnx_opsets
from layerproof.network._onnx_rules import RULES

RANDOM = np.random.default_rng(0)
IMAGE = [1, 4, 7, 6]


def w(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def op(kind, *inputs, **attributes):
    """An expression. Its inputs are "x", arrays, other expressions, or "" for one left out."""
    return kind, inputs, attributes


def model_of(expression, shape, opset=19, dtype=np.float32):
    nodes, constants, names = [], [], {}

    def emit(part):
        if isinstance(part, str):
            return part
        if id(part) not in names:
            if isinstance(part, tuple):
                kind, inputs, attributes = part
                inputs, name = [emit(given) for given in inputs], f"{kind}{len(nodes)}"
                outputs = [f"{name}.{k}" for k in range(attributes.get("num_outputs", 1) - 1)]
                nodes.append(helper.make_node(kind, inputs, [*outputs, name], name, **attributes))
            else:
                name = f"c{len(constants)}"
                constants.append(numpy_helper.from_array(np.asarray(part), name))
            names[id(part)] = name
        return names[id(part)]

    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    output = helper.make_tensor_value_info(emit(expression), kind, None)
    given = helper.make_tensor_value_info("x", kind, shape)
    graph = helper.make_graph(nodes, "net", [given], [output], constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)])


@pytest.fixture
def load(tmp_path):
    def load(model, *settings):
        model = model_of(model, *settings) if settings else model
        (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
        return Network.load(tmp_path / "net.onnx")

    return load


HIDDEN = op("Relu", op("Gemm", "x", w(4, 4), w(4)))
STATISTICS = w(4), w(4), w(4), abs(w(4))
ROWS = op("Unsqueeze", op("Gather", op("Shape", "x"), np.int64(0)), ints(0))
POOL = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
CASES = {
    "gemm": (op("Gemm", "x", w(3, 4), w(3), alpha=0.3, beta=-2.0, transB=1), [1, 4]),
    "gemm on the right": (op("Gemm", w(4, 3), "x", transA=1, transB=1), [1, 4]),
    "matmul of a vector": (op("MatMul", w(3, 1), "x"), [1]),
    "matmul to a scalar": (op("MatMul", "x", w(4)), [4]),
    "matmul of a stack": (op("MatMul", w(4, 2, 7), op("MatMul", "x", w(6, 3))), IMAGE),
    "arithmetic": (op("Div", op("Sub", w(6), op("Mul", w(4, 1, 1), "x")), w(7, 1)), IMAGE),
    "broadcast": (op("Mean", w(3, 4), w(4), op("Neg", "x")), [1, 4]),
    "residual": (op("Add", op("Relu", op("MatMul", HIDDEN, w(4, 4))), HIDDEN), ["N", 4]),
    "conv": (op("Conv", "x", w(6, 2, 3, 2), w(6), group=2, dilations=[1, 2], **POOL), IMAGE),
    "conv 1d": (op("Conv", "x", w(2, 3, 2), auto_pad="SAME_LOWER", strides=[2]), [1, 3, 7]),
    "conv 3d": (op("Conv", "x", w(2, 1, 2, 2, 2), auto_pad="SAME_UPPER"), [1, 1, 3, 3, 3]),
    "two convs": (op("Conv", op("Conv", "x", w(4, 4, 3, 3)), w(2, 4, 3, 3)), [1, 4, 20, 20]),
    "norm after relu": (op("BatchNormalization", op("Relu", "x"), *STATISTICS), IMAGE),
    "average": (op("AveragePool", "x", **POOL), IMAGE),
    "average of padding": (op("AveragePool", "x", count_include_pad=1, ceil_mode=1, **POOL), IMAGE),
    "max pool": (op("MaxPool", "x", dilations=[1, 2], **POOL), IMAGE),
    "max pool ceil": (op("MaxPool", "x", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1), IMAGE),
    "global": (op("Sub", op("GlobalMaxPool", "x"), op("GlobalAveragePool", "x")), IMAGE),
    "reduce": (op("ReduceSum", op("ReduceMin", "x", ints(-1, 1), keepdims=0)), IMAGE),
    "reduce 11": (op("ReduceMax", op("ReduceMean", "x", axes=[2]), axes=[1]), IMAGE, 11),
    "leaky": (op("PRelu", op("LeakyRelu", "x"), w(4)), [1, 4]),
    "abs": (op("Abs", "x"), [1, 1, 1, 5]),
    "min and max": (op("Min", op("Max", w(4), w(4), "x", HIDDEN), w(1)), [1, 4]),
    "clip": (op("Clip", op("Clip", "x", "", np.float32(1)), np.float32(-0.5)), [1, 4]),
    "clip 9": (op("Clip", "x", min=0.0, max=0.5), [1, 4], 9),
    "clip crossed": (op("Add", op("Clip", "x", np.float32(1), np.float32(0)), "x"), [1, 4]),
    "nothing": (op("Cast", op("Dropout", op("Identity", "x")), to=1), [1, 784, 1]),
    "shape chain": (op("Reshape", "x", op("Concat", ROWS, ints(-1), axis=0)), ["N", 2, 3]),
    "transpose": (op("Flatten", op("Transpose", "x", perm=[0, 3, 1, 2]), axis=-1), IMAGE),
    "column": (op("Gather", "x", np.int64(0), axis=1), ["N", 3]),
    "slice": (op("Slice", "x", ints(-1), ints(0), ints(2), ints(-2)), IMAGE),
    "slice 9": (op("Squeeze", op("Slice", "x", starts=[1], ends=[2], axes=[1])), IMAGE, 9),
    "split": (op("Split", "x", axis=2, num_outputs=3), IMAGE),
    "concat": (op("Concat", HIDDEN, w(1, 2), "x", axis=1), [1, 4]),
    "tile": (op("Tile", op("Expand", "x", ints(1, 3, 4)), ints(1, 1, 2)), [1, 4]),
    "where": (op("Where", w(4) > 0, HIDDEN, w(1)), [1, 4]),
    "pad": (op("Pad", "x", ints(0, 0, 1, -1, 0, 0, 2, 1), np.float32(1.5)), IMAGE),
    "pad 9": (op("Pad", "x", pads=[0, 0, 1, 0, 0, 0, 2, 1], value=-2.0), IMAGE, 9),
    "reflect": (op("Pad", "x", ints(0, 0, 1, 2, 0, 0, 2, 1), mode="reflect"), IMAGE),
    "constant": (op("Add", "x", op("Exp", op("Constant", value_floats=[1.0, 2.0]))), [1, 2]),
    "softmax": (op("Flatten", op("Softmax", HIDDEN)), [1, 4]),
    "softmax 11": (op("LogSoftmax", "x"), [1, 2, 3], 11),
    "sigmoid": (op("Sigmoid", "x"), [1, 4]),
    "tanh": (op("Tanh", "x"), [1, 4]),
    "rows that mix": (op("MatMul", w(2, 3), "x"), [3, 4]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_computes_what_onnxruntime_does(load, case):
    model = model_of(*case)
    network, session = load(model), onnxruntime.InferenceSession(model.SerializeToString())
    shape = [1 if size == "N" else size for size in case[1]]
    for x in 2 * np.random.default_rng(1).normal(size=(4, *shape)).astype(np.float32):
        expected = session.run(None, {"x": x})[0].ravel()
        tolerance = 1e-5 * (1 + float(abs(expected).max()))
        assert network(x.reshape(1, -1))[0] == pytest.approx(expected, abs=tolerance)
        assert network.replay(x.ravel()) == pytest.approx(expected, abs=tolerance)
    for k, layer in enumerate(network.layers):
        assert max(layer.pre.terms) <= k
        assert layer.pre.size == np.prod(layer.shape)


BRANCH = helper.make_graph([], "branch", [], [helper.make_tensor_value_info("x", 1, None)])
REFUSALS = {
    "Erf at node 'Erf0'": op("Erf", "x"),
    "Mul at node .* not linear": op("Mul", "x", "x"),
    "Div at node .* not linear": op("Div", w(4), "x"),
    "Relu at node .* sigmoid of node 'Sigmoid0'": op("Relu", op("Sigmoid", "x")),
    "Gather at node .* softmax": op("Gather", op("Softmax", "x"), ints(0, 1), axis=1),
    "all outputs together": op("Softmax", op("Reshape", "x", ints(2, 2))),
    "Add at node .* NaN or infinite": op("Add", "x", np.float32(np.inf)),
    "MatMul at node .* NaN or infinite": op("MatMul", "x", w(4, 2) * np.nan),
    "divisor is zero": op("Div", "x", np.float32(0)),
    "MatMul at node .* cannot be multiplied": op("MatMul", "x", w(3, 2)),
    "RandomNormal at node": op("Add", "x", op("RandomNormal", shape=[4], scale=1e-9)),
    "If at node": op("If", np.True_, then_branch=BRANCH, else_branch=BRANCH),
    "Relu at node .* not supported": op("Relu", "x", domain="custom"),
    "training mode": op("Dropout", "x", np.float32(0.5), np.True_),
    "Cast at node": op("Cast", op("Cast", "x", to=7), to=1),
    "Cast at node .* narrower": op("Cast", op("Cast", "x", to=10), to=1),
    "no earlier node": op("Add", "x", "y"),
    "not a piecewise-linear function of its input": op("Relu", w(4)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(load, message):
    with pytest.raises(ModelError, match=message):
        load(REFUSALS[message], [1, 4])


def test_unsuitable_inputs(load):
    with pytest.raises(ModelError, match="open beyond its batch axis"):
        load(op("Relu", "x"), ["N", "T"])
    model = model_of(op("Add", "x", "y"), [1, 4])
    model.graph.input.append(helper.make_tensor_value_info("y", 1, [1, 4]))
    with pytest.raises(ModelError, match="has 2 and 1"):
        load(model)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [([1], (1,)), ([5], (5,)), ([1, 784, 1], (784, 1)), (["N", 3], (3,)), ([8, 2, 3], (2, 3))],
)
def test_shapes_have_no_batch_axis(load, shape, expected):
    network = load(op("Relu", "x"), shape)
    assert network.input_shape == network.output_shape == network.layers[0].shape == expected


def test_a_fixed_batch_size_is_imported_for_one_row(load):
    matrix = w(6, 2)
    network = load(op("MatMul", op("Reshape", "x", ints(4, 6)), matrix), [4, 2, 3])
    assert network.replay(np.eye(6)[2]) == pytest.approx(matrix[2])
    assert np.array_equal(network.output.terms[0], matrix.T)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_dense_stack_is_exact(load, dtype):
    first, second, bias = (RANDOM.normal(size=s).astype(dtype) for s in [(4, 200), (3, 200), 200])
    hidden = op("Relu", op("Add", op("MatMul", op("Sub", "x", np.zeros(4, dtype)), first), bias))
    model = model_of(op("Gemm", hidden, second, bias[:3], transB=1), [1, 4], 19, dtype)
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    network = load(model)
    assert network.input_dtype == dtype
    assert all(tensor.exact for tensor in network.tensors.values())
    assert np.array_equal(network.output.terms[1], second)
    assert network.layers[0].name == "Relu3"
    assert list(network.tensors["Relu3"].terms) == [1]
    assert np.array_equal(network.tensors["Add2"].bias, bias)


def test_an_average_is_within_its_error(load):
    network = load(op("AveragePool", "x", kernel_shape=[3, 3]), [1, 1, 3, 3])
    assert_encloses(network.output, np.array([[Fraction(1, 9)] * 9 + [0]]), [9])


def test_batch_norm_is_within_its_error(load):
    scale, shift, mean = w(1), w(1), w(1)
    norm = op("BatchNormalization", "x", scale, shift, mean, np.float32([8.5]), epsilon=0.5)
    factor = exactly(scale) / 3
    real = np.array([[*factor, *(exactly(shift) - factor * exactly(mean))]])
    assert_encloses(load(norm, [1, 1]).output, real, [1])


def test_cancellation_in_float32_is_no_mismatch(load):
    large = np.float32(1e4)
    load(op("Sub", op("Relu", op("Add", "x", large)), large), [1, 4])


def test_max_pooling_spends_no_neuron_on_padding(load):
    network = load(op("MaxPool", "x", kernel_shape=[3, 3], pads=[1] * 4), [1, 32, 27, 27])
    assert [layer.name for layer in network.layers] == [None] * 4
    assert sum(layer.pre.size for layer in network.layers) == 32 * (79**2 - 27**2)
    assert all(layer.pre.exact for layer in network.layers)


def test_an_oversized_network_is_refused_before_it_is_built(load):
    expression = "x"
    for _ in range(5):
        expression = op("Relu", op("Conv", expression, w(64, 64, 3, 3), pads=[1] * 4))
    with pytest.raises(ModelError, match="limit is 200,000,000"):
        load(expression, [1, 64, 40, 40])


def test_gzip(tmp_path):
    content = gzip.compress(model_of(HIDDEN, [1, 4]).SerializeToString())
    (tmp_path / "net.onnx.gz").write_bytes(content)
    assert Network.load(tmp_path / "net.onnx.gz").input_size == 4


def test_external_data_must_lie_in_the_models_folder(tmp_path):
    path = tmp_path / "inner" / "net.onnx"
    path.parent.mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(model_of(HIDDEN, [1, 4]), path, **options)
    assert Network.load(path).input_size == 4
    (path.parent / "data").rename(tmp_path / "data")
    (path.parent / "data").symlink_to(tmp_path / "data")
    for location in ("../data", str(tmp_path / "data"), "data"):
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ModelError, match="outside the model's folder"):
            Network.load(path)


def hidden(expression):
    """Behind a ReLU that no input of the import's comparison switches on."""
    return op("Relu", op("Sub", expression, np.float32(1e6)))


@pytest.mark.parametrize(
    ("kind", "size", "settings"),
    [
        ("Conv", 4, {"kernel_shape": [1, 1]}),
        ("MaxPool", 8, {"kernel_shape": [2, 1], "dilations": [2, 1], "ceil_mode": 1}),
        ("AveragePool", 6, {"kernel_shape": [2, 1], "dilations": [2, 1], "ceil_mode": 1}),
    ],
)
def test_windows_lie_where_onnxruntime_puts_them_or_are_refused(load, kind, size, settings):
    kernel = [np.ones((1, 1, 1, 1), np.float32)] * (kind == "Conv")
    window = op(kind, "x", *kernel, strides=[4, 1], auto_pad="SAME_UPPER", **settings)
    with contextlib.suppress(ModelError):
        network, x = load(hidden(window), [1, 1, size, 1]), 1e7 * np.arange(1.0, size + 1)
        assert network(x[None])[0] == pytest.approx(network.replay(x), rel=1e-5)


BATCH_SIZE = op("Cast", op("Gather", op("Shape", "x"), np.int64(0)), to=1)
MIXING = {
    "maximum": op("ReduceMax", "x", ints(0)),
    "first row": op("Gather", "x", ints(0)),
    "reversed": op("Slice", "x", ints(-1), ints(-9), ints(0), ints(-1)),
    "batch size": op("Min", "x", BATCH_SIZE),
}


@pytest.mark.parametrize("mixing", MIXING.values(), ids=MIXING)
def test_rows_that_seldom_mix_are_one_input(load, mixing):
    assert load(op("Add", "x", hidden(mixing)), [3, 2]).input_shape == (3, 2)


@pytest.mark.parametrize(
    "name", ["gemm", "conv", "max pool", "norm after relu", "shape chain", "split", "softmax"]
)
def test_independent_rows_are_a_batch(load, name):
    expression, shape = CASES[name]
    assert load(expression, [3, *shape[1:]]).input_shape == tuple(shape[1:])


def test_a_mismatch_on_large_inputs_alone_is_noticed(load, monkeypatch):
    monkeypatch.setitem(RULES, "Min", lambda _, x, limit: x)
    with pytest.raises(ModelError, match="differs from the model"):
        load(op("Min", "x", np.float32(1000)), [1, 4])


def test_the_stated_opsets_are_those_that_import(load):
    opsets = onnx_opsets()
    for opset in opsets:
        load(HIDDEN, [1, 4], opset)
    for opset in (opsets[0] - 1, opsets[-1] + 1):
        with pytest.raises(ModelError):
            load(HIDDEN, [1, 4], opset)
    for expression, shape, *older in CASES.values():
        if not older:
            load(expression, shape, opsets[-1])
