"""torch.compile makes the same graphs with annotations as without, recorded or not."""

import json
import sys

import pytest

from support import PIPE, TARGETS, Target, counts, selecting

pytestmark = [pytest.mark.pytorch, pytest.mark.timeout(600)]
PROGRAM = sys.executable, TARGETS / "torch_compiled.py"
ANNOTATIONS = selecting("span:*", "mark:*")


def ask(program, call):
    return json.loads(program.send(call))


def instants(result):
    return {each["name"]: each["count"] for each in result["instants"]}


@pytest.mark.parametrize("order", [("xprobe", "torch"), ("torch._dynamo", "xprobe")])
def test_annotations_leave_graphs_as_record_function_does(start, order):
    program = start(*PROGRAM, *order)
    expected = ask(program, "build('record_function')")
    assert expected["block"]["whole"][1] == [["add", "relu", "mul"]]
    assert expected["block"]["broken"][1] == [["add", "relu"], ["sin", "mul"]]
    found = ask(program, "build('xprobe')")
    assert found == {group: expected[group.split()[0]] for group in found}


def test_a_recording_changes_no_graph_and_sees_eager_code(start, recording):
    program = start(*PROGRAM)
    alone = ask(program, "build('xprobe')")
    tracer = recording(program, *ANNOTATIONS, "-e", "python:__main__:eager")
    assert ask(program, "run()") == alone
    assert ask(program, "build('xprobe')") == alone
    program.send("eager(), eager_during_compilation()")
    result = tracer.stop().result()
    assert ask(program, "run()") == alone
    assert counts(result) == {"eager": (2, 0, 0), "__main__:eager": (2, 0, 0)}
    assert instants(result) == {"eager": 2}


def test_recording_functions_changes_no_graph(start, recording):
    program = start(*PROGRAM)
    alone = ask(program, "build('xprobe')")
    tracer = recording(program, "-e", "python:__main__:*", "--label", "args", "--exclude", ":fresh")
    assert ask(program, "run()") == ask(program, "build('xprobe')") == alone
    assert counts(tracer.stop().result())["__main__:run()"] == (2, 0, 0)
    assert ask(program, "run()") == alone


def without_repeats(answer):
    """A function that asks for a domain is compiled again when it is given another kind."""
    results, graphs = answer["calls"]["in_new_domain"]
    answer["calls"]["in_new_domain"] = [results, sorted({*map(tuple, graphs)})]
    return answer


def test_the_nvtx_package_survives_attaching(start, recording):
    program = start(*PROGRAM)
    alone = without_repeats(ask(program, "build('nvtx')"))
    tracer = recording(program)
    assert without_repeats(ask(program, "run()")) == alone
    assert without_repeats(ask(program, "build('nvtx')")) == alone
    program.send("eager(), eager_during_compilation()")
    found = counts(tracer.stop().result())
    assert without_repeats(ask(program, "run()")) == alone
    assert without_repeats(ask(program, "build('nvtx')")) == alone
    assert [found[each] for each in ("eager", "decorated", "eager start")] == [(2, 0, 0)] * 3
    assert not any(unmatched for _, *ends in found.values() for unmatched in ends)


def test_the_nvtx_package_survives_a_launch(start, background, capture):
    alone = ask(start(*PROGRAM), "build('nvtx')")
    tracer = background("trace", "-o", capture, "-e", "nvtx:range", "--", *PROGRAM, stdin=PIPE)
    program = Target.of(tracer.process)
    assert program.read() == "ready"
    assert ask(program, "build('nvtx')") == alone
    assert tracer.wait().status == 0
