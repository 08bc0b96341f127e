"""Tests importing the SQLite export of Nsight Systems, on a made-up database."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from xprobe.errors import XprobeError
from xprobe.render.exports import jsonl

from captures import measure_bytes, opened
from support import counts, warning

PID = (1 << 48) | (77 << 24)
EXPORT = f"""
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'cudaLaunchKernel_v7000'), (2, 'scale'), (3, 'step'),
    (4, 'TOKEN=secret');
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('TOKEN', 'secret');
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 15, {PID | 78}, 5, 1),
    (0, 0, {PID | 78}, 7, 1), (0, 16, {PID | 78}, 8, 1), (17, 0, {PID | 78}, 9, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (20, 20, {PID}, 5, 2), (0, 0, {PID}, 6, 2);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, globalPid, bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (30, 34, {PID}, 8, 2), (40, 49, {PID}, 4096, 11);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId);
INSERT INTO NVTX_EVENTS VALUES (1, NULL, 75, 'io', NULL, {PID}, 1), (2, 9, 59, NULL, 3, {PID}, 1),
    (3, NULL, 59, 'open', NULL, {PID}, 0), (4, NULL, 34, 'tick', NULL, {PID}, 0),
    (0, 8, 59, NULL, 3, {PID}, 1), (0, NULL, 34, 'lost', NULL, {PID}, 0);
"""


@pytest.fixture
def export(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a [1]?.sqlite")) as database:
        database.executescript(EXPORT)
    return tmp_path / "a [1]?.sqlite"


def test_an_export_with_few_tables_and_columns(export):
    result = measure_bytes(export)
    names = ["cudaLaunchKernel", "scale", "Memcpy DtoH", "Migration HtoD", "step"]
    assert counts(result) == dict.fromkeys(names, (1, 0, 0)) | {"open": (0, 1, 0)}
    assert result["gpu"]["launch_latency"]["slowest"] == [
        {"pid": 77, "tid": 78, "start_ns": 10, "latency_ns": 10}
    ]
    assert [instant["name"] for instant in result["instants"]] == ["tick"]
    assert "6 records" in warning(result, "ZERO_TIMESTAMPS")["message"]
    assert (
        measure_bytes(gzip.compress(export.read_bytes()))["measurements"] == result["measurements"]
    )


def test_selectors_reach_migrations_and_domains(export):
    result = measure_bytes(export, "cuda:page_migration:direction=HtoD", "nvtx:range:domain=io")
    assert (set(counts(result)), result["instants"]) == ({"Migration HtoD", "step"}, [])


def test_the_environment_is_never_copied(export):
    with opened(export) as capture:
        assert b"secret" not in b"".join(jsonl.chunks(capture))


def test_graphs_are_work_and_other_spans_are_named(export):
    with closing(sqlite3.connect(export)) as database:
        database.executescript(f"""
            CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, globalPid, graphId);
            INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (50, 90, {PID}, 2);
            CREATE TABLE "OS""RT" (start, end); INSERT INTO "OS""RT" VALUES (1, 2);
            CREATE TABLE UNUSED (start, end);""")
    result = measure_bytes(export)
    assert (counts(result)["CUDA graph 2"], result["gpu"]["devices"][0]["busy_ns"]) == (
        (1, 0, 0),
        44,
    )
    assert warning(result, "NOT_IMPORTED")["names"] == ['OS"RT']
    warning(result, "WHOLE_GRAPHS")


def test_an_export_given_twice(export):
    warning(measure_bytes([export, export]), "REPEATED_CAPTURE")
    with pytest.raises(XprobeError, match="joined end to end"):
        measure_bytes(export.read_bytes() * 2)
