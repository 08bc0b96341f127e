import json

import jsonschema
import pytest

from xprobe.cli.commands.schema import schemas

from captures import span, whole
from support import records, xprobe

SCHEMAS = schemas()


def test_checked_in_schemas_have_not_drifted(request):
    files = (request.config.rootpath / "schemas").glob("*.json")
    checked_in = {file.stem: json.loads(file.read_text()) for file in files}
    assert checked_in == SCHEMAS, "run `just schemas`"
    assert xprobe("schema", "--json").result()["schemas"] == SCHEMAS
    assert xprobe("schema", "event").json["required"] == [
        "kind",
        "phase",
        "ts_ns",
        "pid",
        "tid",
        "name",
    ]


COMMANDS = {
    "measure": ["measure", "{}", "--tree"],
    "diff": ["diff", "{}", "{}"],
    "check": ["check", "{}"],
    "query": ["query", "{}", "--sql", "FROM spans"],
    "export": ["export", "{}", "--format", "parquet", "-o", "{}.parquet"],
    "error": ["measure", "{}.missing"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_results_fit_their_schemas(name, capture):
    events = span(0, 5, kind="gpu_api", correlation_id=1) + span(
        9, 5, kind="kernel", correlation_id=1
    )
    capture.write_bytes(whole(events))
    document = xprobe(*(word.format(capture) for word in COMMANDS[name]), "--json").json
    jsonschema.validate(document, SCHEMAS[name])
    assert document["ok"] is (name != "error")


@pytest.mark.privileged
def test_a_real_capture_fits_its_schema_and_passes_check(build, capture):
    what = ["-e", "syscall:*", "-e", "uprobe:threads:work", "--max-events", 500, "-o", capture]
    jsonschema.validate(
        xprobe("trace", "--json", *what, "--", build("threads.c")).result(), SCHEMAS["trace"]
    )
    validator = jsonschema.Draft202012Validator(SCHEMAS["capture"])
    assert [record for record in records(capture) if not validator.is_valid(record)] == []
    assert not validator.is_valid({"kind": "function", "phase": "begin"})
    assert xprobe("check", "--json", capture).result()["faults"] == []
