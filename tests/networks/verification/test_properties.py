"""ONNX networks and VNN-LIB properties, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from hypothesis import given, settings, strategies as st
from onnx import TensorProto, helper, numpy_helper
from random_networks import DenseResidual

from saddlecast._cli import main
from saddlecast.torch import OnnxNetwork, certify, pgd, verify
from saddlecast.torch._verification.readers.vnnlib import read_property

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def integers(*values):
    return np.array(values, dtype=np.int64)


def write_network(path, shape, steps, opset=17):
    """Steps are (operator, inputs, attributes). An input is an array, or the number of a value: 0 is the network's."""
    nodes, weights = [], []
    for number, (operator, inputs, attributes) in enumerate(steps, start=1):
        names = [f"v{each}" if isinstance(each, int) else f"w{number}_{k}" for k, each in enumerate(inputs)]
        weights += [
            numpy_helper.from_array(each, name) for each, name in zip(inputs, names, strict=True) if name[0] == "w"
        ]
        nodes.append(helper.make_node(operator, names, [f"v{number}"], **attributes))
    first = helper.make_tensor_value_info("v0", TensorProto.FLOAT, shape)
    last = helper.make_tensor_value_info(f"v{len(steps)}", TensorProto.FLOAT, ["a", "b"])
    graph = helper.make_graph(nodes, "network", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def run(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run(None, {"v0": inputs.astype(np.float32)})[0]


def property_text(lower, upper, outputs, unsafe):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(outputs)]
    lines += [
        f"(assert (>= X_{i} {low}))\n(assert (<= X_{i} {high}))"
        for i, (low, high) in enumerate(zip(lower, upper, strict=True))
    ]
    return "\n".join([*lines, f"(assert {unsafe})"])


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


STEPS = [
    ("MaxPool", [0], {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("Slice", [0, integers(-9), integers(-99), integers(3), integers(-1)], {}),
    ("Pow", [0, np.float32([2])], {}),
    ("Sum", [0, normal(4), 0], {}),
    ("Max", [normal(4) - 2, 0], {}),
    ("Min", [0, normal(2, 5, 4)], {}),
    ("ReduceMin", [0], {"axes": [-1]}),
    ("Selu", [0], {}),
    ("Softsign", [0], {}),
    ("Erf", [0], {}),
    ("Conv", [0, normal(4, 1, 3, 2), normal(4)], {"group": 2, "pads": [1, 0, 1, 0], "strides": [2, 1]}),
    ("Conv", [0, normal(3, 2, 2, 2)], {"auto_pad": "SAME_LOWER"}),
    ("Conv", [0, normal(3, 2, 2, 2)], {"pads": [0, 1, 2, 0], "dilations": [2, 1]}),
    ("ConvTranspose", [0, normal(2, 3, 3, 3)], {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 0]}),
    ("BatchNormalization", [0, normal(2), normal(2), normal(2), normal(2) ** 2], {"epsilon": 0.1}),
    ("MaxPool", [0], {"kernel_shape": [2, 2]}),
    ("MaxPool", [0], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    ("AveragePool", [0], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ("GlobalAveragePool", [0], {}),
    ("GlobalMaxPool", [0], {}),
    ("ReduceMean", [0], {"axes": [1], "keepdims": 0}),
    ("ReduceSum", [0, integers(-1)], {}),
    ("MatMul", [normal(3, 5), 0], {}),
    ("Sub", [normal(2, 1, 1), 0], {}),
    ("Div", [0, normal(4)], {}),
    ("Mul", [0, 0], {}),
    ("Clip", [0, np.array(0.2, np.float32), np.array(0.7, np.float32)], {}),
    ("PRelu", [0, normal(2, 1, 1)], {}),
    ("HardSigmoid", [0], {"alpha": 2.0, "beta": -0.5}),
    ("Transpose", [0], {"perm": [0, 3, 1, 2]}),
    ("Reshape", [0, integers(0, 4, -1)], {}),
    ("Unsqueeze", [0, integers(-1, 1)], {}),
    ("Concat", [0, normal(1, 1, 5, 4), 0], {"axis": 1}),
    ("Slice", [0, integers(-1, 1), integers(-9, 99), integers(2, 3), integers(-2, 1)], {}),
    ("Gather", [0, integers(-1, 0)], {"axis": 2}),
    ("Pad", [0, integers(0, 0, 1, 0, 0, 0, 0, 2), np.array(0.5, np.float32)], {}),
    ("Pad", [0, integers(0, 0, 1, 0, 0, 0, 0, 2)], {"mode": "reflect"}),
]
STEPS += [
    (name, [0], {})
    for name in ("Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Softplus", "HardSwish", "Abs", "Neg", "Exp", "Dropout")
]


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step[0])
@pytest.mark.slow
def test_each_operator_computes_and_is_bounded_as_onnx_runtime_has_it(step, tmp_path):
    path = write_network(tmp_path / "net.onnx", [1, 2, 5, 4], [step, ("Flatten", [1], {})])
    rows = 2 * torch.rand(3, 2, 5, 4) - 1
    expected = np.concatenate([run(path, row[None].numpy()) for row in rows])
    model = OnnxNetwork(path)
    np.testing.assert_allclose(model(rows), expected, atol=1e-5)
    best = np.sort(expected, axis=1)
    proved = certify(model, (rows, torch.tensor(expected.argmax(1))), radius=0, bounds=None).margins
    np.testing.assert_allclose(proved, best[:, -1] - best[:, -2], atol=1e-3)
    assert (proved < best[:, -1] - best[:, -2]).all()


def test_a_shape_that_the_file_computes_and_a_last_softmax_are_followed(tmp_path):
    steps = [("Shape", [0], {"end": 1}), ("Concat", [1, integers(-1)], {"axis": 0}), ("Reshape", [0, 2], {})]
    steps += [
        (
            "Gemm",
            [3, np.eye(3, 6, dtype=np.float32), np.float32([0, 0.01, 0])],
            {"transB": 1, "alpha": 0.5, "beta": 2.0},
        ),
        ("LogSoftmax", [4], {}),
    ]
    path, rows = write_network(tmp_path / "net.onnx", ["batch", 2, 3], steps), torch.rand(20, 2, 3)
    data = rows, torch.tensor(run(path, rows.numpy()).argmax(1))
    proof = certify(OnnxNetwork(path), data, radius=0.1)
    attacked = pgd(OnnxNetwork(path), *data, radius=0.1, norm="linf")
    assert 0 < proof.certified.sum() == (run(path, attacked.numpy()).argmax(1) == data[1].numpy()).sum() < 20
    with pytest.raises(ValueError, match="ends in a softmax"):
        verify(path, write(tmp_path / "p.vnnlib", property_text([0] * 6, [1] * 6, 3, "(<= Y_0 Y_1)")))


def exported(model, path):
    steps, features = [], 0
    for layer in model.layers:
        steps.append(("MatMul", [features, layer.weight.detach().numpy().T], {}))
        steps.append(("Add", [len(steps), layer.bias.detach().numpy()], {}))
        if layer is not model.layers[-1]:
            steps.append(("Relu", [len(steps)], {}))
            steps.append(("Concat", [features, len(steps)], {"axis": 1}))
            features = len(steps)
    return write_network(path, [1, model.layers[0].in_features], steps)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [2, 4, 12])
def test_verdicts_either_side_of_the_mixed_integer_optimum(inputs, tmp_path):
    model, lower, upper = DenseResidual(inputs, [6, 5], 3), [-0.3] * inputs, [0.4] * inputs
    network, exact = exported(model, tmp_path / "net.onnx"), model.least_margin(lower, upper, 0)
    for shift, answer in ((-0.01, "unsat"), (0.001, "sat")):
        unsafe = f"(or (<= (- Y_0 Y_1) {exact + shift}) (>= (+ Y_2 {exact + shift}) Y_0))"
        path = write(tmp_path / "p.vnnlib", property_text(lower, upper, 3, unsafe))
        result = CliRunner().invoke(main, ["verify", str(network), str(path), "--time-limit", "600"])
        first, *rest = result.stdout.splitlines()
        assert (result.exit_code, first, bool(rest)) == (0, answer, answer == "sat")
    values = np.array([float(line.strip("() ").split()[1]) for line in rest])
    point, replayed = values[:inputs], run(network, values[None, :inputs])[0]
    assert ((lower <= point) & (point <= upper)).all()
    np.testing.assert_allclose(values[inputs:], replayed, atol=1e-5)
    assert replayed[0] - replayed[1:].max() <= exact + shift


@pytest.fixture
def identity(tmp_path):
    return write_network(tmp_path / "identity.onnx", [1, 2], [("Identity", [0], {})])


@pytest.mark.parametrize(
    ("unsafe", "answer"),
    [
        ("(>= Y_0 1.001)", "unsat"),
        ("(>= Y_0 1)", "sat"),
        ("(> Y_0 1)", "unknown"),  # False, but only by less than the allowance for rounding.
        ("(= Y_1 1)", "sat"),
        ("(and (>= (+ Y_0 Y_1) 1.5) (>= (- Y_0 (* 2 Y_1)) 0.2))", "unsat"),  # Either alone can hold.
        ("(and (>= (+ Y_0 Y_1) 1.5) (>= (- Y_0 (/ Y_1 0.5)) (- 0.2)))", "sat"),
        ("(or (and (<= X_0 0.2) (>= Y_0 0.3)) (and (>= X_0 0.8) (<= Y_0 0.7)))", "unsat"),
        ("(or (and (<= X_0 0.2) (>= Y_0 0.3)) (and (>= X_0 0.8) (<= Y_0 0.9)))", "sat"),
        ("(or (and (>= X_0 2) (>= Y_0 0)) (<= Y_1 -1e-2))", "unsat"),
        ("(and (= X_0 0.1) (<= Y_0 0.2))", "sat"),  # No float32 number lies in this box.
    ],
)
def test_formulas_mean_what_they_say(identity, unsafe, answer, tmp_path):
    assert verify(identity, write(tmp_path / "p.vnnlib", property_text([0, 0], [1, 1], 2, unsafe))).answer == answer


GOOD = property_text([0, 0], [1, 1], 2, "(or (and (<= Y_0 Y_1) (>= Y_0 0.5)) (<= (* 2 Y_1) -1))")


def test_time_that_runs_out_means_unknown(identity, tmp_path):
    assert verify(identity, write(tmp_path / "p.vnnlib", GOOD), time_limit=1e-9).answer == "unknown"


def test_a_byte_order_mark_comments_and_windows_line_ends_change_nothing(tmp_path):
    messy = "\ufeff; (a comment\r\n(set-logic QF_LRA)" + GOOD.replace("\n", " ; )\r\n\t") + "(check-sat)"
    assert read_property(write(tmp_path / "messy", messy)) == read_property(write(tmp_path / "clean", GOOD))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "X_0 is not declared"),
        (GOOD[:-1], "line 9 opens a bracket"),
        (GOOD + ")", "line 9 closes a bracket"),
        (GOOD.rpartition("\n")[0], "nothing is asserted about the outputs"),
        (GOOD.replace("(assert (<= X_1 1))", ""), "X_1 needs both"),
        (GOOD.replace("X_1 1)", "X_1 -1)"), "no value of X_1"),
        (GOOD.replace("X_1", "X_2"), "X_1 is not declared"),
        (GOOD.replace("Real", "Int"), "line 1 must declare"),
        (GOOD + "(declare-const Y_2 Real)", "declares 2 inputs and 3 outputs"),
        (GOOD + "(assert (<= Y_7 0))", "'Y_7', which is neither"),
        (GOOD + "(assert (<= Y_0 nan))", "'nan', which is neither"),
        (GOOD + "(assert (<= Y_0 1e999))", "above 1e38"),
        (GOOD + "(assert (<= X_0 X_1))", "bounds on single inputs"),
        (GOOD + "(assert (<= (* Y_0 Y_1) 0))", "not linear"),
        (GOOD + "(assert (not (<= Y_0 0)))", "'not'"),
        (GOOD + "(assert " + "(and " * 5000 + "(<= Y_0 0)" + ")" * 5001, "more than 50 deep"),
        (GOOD + "(assert (or (<= Y_0 0) (<= Y_1 0)))" * 40, "more than 10,000 cases"),
    ],
    ids=lambda value: value if 0 < len(value) < 50 else "",
)
def test_a_bad_property_gets_an_error_and_no_verdict(identity, text, words, tmp_path):
    result = CliRunner().invoke(main, ["verify", str(identity), str(write(tmp_path / "p.vnnlib", text))])
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


WORDS = GOOD.replace("(", " ( ").replace(")", " ) ").split()
EXTRA_WORDS = [
    "",
    "()",
    "/",
    "-",
    "=",
    "<",
    "1e-999",
    "1e38",
    ".",
    "1_0",
    "٣",
    "\0",
    ";",
    "X_00",
    "(/ 1 0)",
    "(* 1e-300 X_0)",
]


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(20, len(WORDS) - 1), st.sampled_from(WORDS + EXTRA_WORDS)), max_size=3))
def test_a_mangled_property_is_read_whole_or_refused(tmp_path_factory, changes):
    words = (dict(enumerate(WORDS)) | dict(changes)).values()
    path = write(tmp_path_factory.getbasetemp() / "mangled.vnnlib", " ".join(words))
    try:
        unsafe = read_property(path).unsafe
    except ValueError:
        assert changes
    else:
        assert all(box.cases and -np.inf < min(box.lower) <= max(box.upper) < np.inf for box in unsafe)


@pytest.mark.parametrize(
    ("step", "opset", "words"),
    [
        (("Sin", [0], {}), 17, "not supported: 'Sin'"),
        (("Div", [0, 0], {}), 17, "`div` with a divisor"),
        (("MatMul", [0, normal(3, 2)], {}), 17, "MatMul that cannot be run"),
        (("Add", [0, 7], {}), 17, "damaged"),
        (("Add", [0, normal(2) * np.nan], {}), 17, "hold NaN"),
        (("Cast", [0], {"to": TensorProto.INT64}), 17, "lower precision"),
        (("Relu", [0], {}), 6, "older than 7"),
    ],
)
def test_a_bad_network_gets_an_error_and_no_verdict(step, opset, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        verify(write_network(tmp_path / "net.onnx", [1, 2], [step], opset), write(tmp_path / "p.vnnlib", GOOD))


def test_every_truncated_network_and_a_file_of_another_kind_are_refused(identity, tmp_path):
    whole, path = identity.read_bytes(), write(tmp_path / "p.vnnlib", GOOD)
    for content in [whole[:length] for length in range(len(whole))] + [GOOD.encode()]:
        identity.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not an ONNX file"):
            verify(identity, path)
