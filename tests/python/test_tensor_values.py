"""The shapes of PyTorch's tensors, read without PyTorch's noticing."""

import sys

import pytest
from python_probing import PROGRAM, asking_for, assert_cases, messages, traced, values_in

pytestmark = [pytest.mark.pytorch, pytest.mark.timeout(600)]

PARTS = asking_for(shape="x.shape", rows="x.shape[0]", n="len(x)", ndim="x.ndim")
PARTS += asking_for(dtype="x.dtype", device="x.device", weight="x.weight.shape")
OPTIONS = ["-e", "python:__main__:probe", *PARTS]
SET_UP = (
    "exec import torch, warnings; warnings.simplefilter('ignore')",
    "exec class Spy(torch.Tensor): __torch_function__ = classmethod(trap('subclass'))",
    "exec class Mode(torch.overrides.TorchFunctionMode): __torch_function__ = trap('mode')",
    "exec class Reshaped(torch.Tensor): shape = property(trap('shape')); __len__ = trap('len', 0)",
    "exec class Lazy(torch.Tensor): __torch_dispatch__ = classmethod(trap('dispatch'))",
    "exec def within(mode, x): mode.__enter__(); probe(x); mode.__exit__(None, None, None)",
)


def tensor(*shape, dtype="float32", device="cpu"):
    whole = {"shape": [*shape], "ndim": len(shape), "dtype": f"torch.{dtype}", "device": device}
    return whole | ({"rows": shape[0], "n": shape[0]} if shape else {})


CASES = {
    "probe(torch.zeros(2, 3))": tensor(2, 3),
    "probe(torch.zeros(2, 3).t())": tensor(3, 2),
    "probe(torch.tensor(7))": tensor(dtype="int64"),
    "probe(torch.zeros(0, 3))": tensor(0, 3),
    "probe(torch.zeros(1, 2, 3, 1, 2, 3, 2))": tensor(1, 2, 3, 1, 2, 3, 2),
    "probe(torch.zeros(5, device='meta'))": tensor(5, device="meta"),
    "probe(torch.zeros(4, 3).to_sparse())": tensor(4, 3),
    "probe(torch.nn.Parameter(torch.zeros(5)))": tensor(5),
    "probe(torch.zeros(2, 3).shape)": {"n": 2},
    "probe(torch.nested.nested_tensor([torch.zeros(2), torch.zeros(3)]))": {},
    "probe(torch.zeros(5).as_subclass(Spy))": tensor(5),
    "probe(torch.zeros(5).as_subclass(Reshaped))": {
        "ndim": 1,
        "dtype": "torch.float32",
        "device": "cpu",
    },
    "probe(Lazy._make_wrapper_subclass(Lazy, (5,), dispatch_sizes_strides_policy='sizes'))": {},
    "within(Mode(), torch.zeros(6))": tensor(6),
    "torch.vmap(lambda x: probe(x) or x)(torch.zeros(2, 3))": tensor(3),
    "probe(torch.nn.Linear(2, 3))": {},
}


def test_every_sort_of_tensor_is_read_and_none_of_the_programs_code_runs(capture):
    *_, trapped = traced(sys.executable, capture, OPTIONS, [*SET_UP, *CASES, "TRAPPED"])
    assert_cases(values_in(capture), CASES)
    assert trapped == []
    assert 'Try x._parameters["weight"].shape.' in "".join(messages(capture, "VALUE_UNREADABLE"))


def test_a_dtype_has_its_own_name_or_none(capture):
    every = "[each for each in vars(torch).values() if isinstance(each, torch.dtype)]"
    line = (
        f"[probe(torch.zeros(16, dtype=torch.uint8).view(each)) or str(each) for each in {every}]"
    )
    *_, names = traced(sys.executable, capture, OPTIONS, [*SET_UP, line])
    found = [each["dtype"] for each in values_in(capture)]
    assert all(ours in (theirs, None) for ours, theirs in zip(found, names, strict=True))
    assert len(set(found)) == 31


def test_a_trace_and_a_compiled_graph_stay_as_they_are(capture):
    lines = [
        *SET_UP,
        "exec def step(x): probe(x); return x + 1",
        "[node.kind() for node in torch.jit.trace(step, torch.zeros(3)).graph.nodes()]",
        "exec graphs = []; keep = lambda graph, _: graphs.append(graph.code) or graph.forward",
        "exec compiled = torch.compile(step, backend=keep, dynamic=True)",
        "[compiled(torch.zeros(size, 2)).tolist() for size in (2, 3, 4)], graphs",
    ]
    alone = traced(sys.executable, capture, ["-e", "python:gc"], lines)
    options = ["-e", "python:__main__:*", "-e", "python:torch._subclasses.*:*", *PARTS]
    assert traced(sys.executable, capture, options, lines) == alone
    assert values_in(capture, name="__main__:probe")[0]["shape"] == [3]


@pytest.mark.privileged
def test_a_running_model_splits_by_the_shape_of_its_input(start, recording):
    program = start(sys.executable, PROGRAM)
    program.send("exec import torch; nn = torch.nn")
    program.send("exec model = nn.Sequential(nn.Linear(16, 4), nn.ReLU())")
    selector = "python:torch.nn.modules.container:Sequential.forward"
    options = *asking_for(shape="input.shape", out="ret.shape[-1]"), "--by", "shape", "--by", "out"
    tracer = recording(program, "-e", selector, *options)
    program.send("len([model(torch.zeros(size, 16)) for size in [1] * 37 + [8] * 11 + [64] * 3])")
    rows = tracer.stop().result()["measurements"]
    assert {row["count"]: row["values"] for row in rows} == {
        count: {"shape": [size, 16], "out": 4} for size, count in ((1, 37), (8, 11), (64, 3))
    }
    program.finish()
