"""`doctor`, `list` and `validate`, none of which touches the target."""

import shlex
from pathlib import Path

import pytest

from support import is_patched, selecting, warning, xprobe


@pytest.fixture
def shop(build, start):
    return start(build("exceptions.cpp"))


def validate(target, *arguments):
    return xprobe("validate", "--json", "--pid", target.pid, *arguments)


def test_listed_selectors_can_be_pasted(shop):
    pasted = shlex.split(xprobe("list", "--pid", shop.pid, "shop::*").stdout)
    assert pasted == [
        f"uprobe:exceptions:{name}"
        for name in (
            "shop::Cart::add",
            "symbol=shop::Cart::add(double)",
            "symbol=shop::Cart::add(long)",
            "shop::Cart::operator()",
            "shop::check",
            "shop::guarded",
            "shop::twice<double>",
            "shop::twice<int>",
        )
    ]
    probes = validate(shop, *selecting(*pasted)).result()["probes"]
    assert len(probes) == 7
    assert {selector for probe in probes for selector in probe["selectors"]} == set(pasted)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("usdt:usdt:*", ["usdt:usdt:shop:begin", "usdt:usdt:shop:end"]),
        ("syscall:fsyn?", ["syscall:fsync"]),
        ("uprobe:libc:mkfifo", ["uprobe:libc.so.6:mkfifo"]),
        pytest.param(
            "*:task_rename", ["tracepoint:task:task_rename"], marks=pytest.mark.privileged
        ),
    ],
)
def test_list_each_kind(build, start, glob, expected):
    result = xprobe("list", "--json", "--pid", start(build("usdt.c")).pid, glob).result()
    assert [each["selector"] for each in result["selectors"]] == expected


def test_an_empty_list_has_a_reason(shop):
    warning(xprobe("list", "--json", "--pid", shop.pid, "Cart").result(), "NO_MATCHES")


def test_validate_gives_sites_policy_and_reasons(build, shop):
    pair = ["--from", "uprobe:exceptions:shop::check:return", "--to", "uprobe:*:shop::twice<int>"]
    result = validate(shop, *pair).result()
    assert (result["match"], result["needs_injection"]) == ("stack-nested", False)
    check, twice = result["probes"]
    assert (check["returns"], twice["returns"]) == ("exit_sites", "uretprobe")
    assert "exception" in check["reason"]
    assert {site["role"] for site in check["sites"]} == {"entry", "exit"}
    assert not is_patched(shop, build("exceptions.cpp"))
    validate(shop, *pair, "--match", "exact").error("INVALID_CORRELATION_POLICY", 2)


def test_overloads_are_pointed_out(shop):
    result = validate(shop, "-e", "uprobe:exceptions:shop::Cart::add").result()
    assert len(warning(result, "SEVERAL_FUNCTIONS")["names"]) == 2


@pytest.mark.parametrize(
    ("selector", "code", "hint"),
    [
        ("uprobe:exceptions:shop::chekc", "SYMBOL_NOT_FOUND", "shop::check"),
        ("uprobe:exceptions:guarded", "SYMBOL_NOT_FOUND", "shop::guarded"),
        ("uprobe:exceptions:symbol=shop::check(int)", "SYMBOL_NOT_FOUND", "other arguments"),
        ("uprobe:exceptions:+0x10", "SYMBOL_NOT_FOUND", "file offset"),
        ("uprobe:exception:main", "BINARY_NOT_MAPPED", "exceptions"),
        ("uprobe:/etc/passwd:main", "BINARY_NOT_MAPPED", "path"),
        ("usdt:exceptions:shop:begin", "SYMBOL_NOT_FOUND", "without any USDT"),
        ("uprobe:libc:gettimeofday", "UNSUPPORTED_PROBE_SITE", "calls it"),
        ("acme.nothing:x", "COLLECTOR_UNAVAILABLE", "ebpf"),
    ],
)
def test_a_miss_is_an_error_with_a_remedy(shop, selector, code, hint):
    assert hint in validate(shop, "-e", selector).error(code, 1)["hints"][0]


def test_an_offset_inside_an_instruction_is_refused(build, start):
    target = start(build("assembly.c"))
    offset = validate(target, "-e", "uprobe:assembly:padded").result()["probes"][0]["offset"]
    refused = validate(target, "-e", f"uprobe:assembly:+{offset + 1:#x}:entry")
    assert "corrupt" in refused.error("UNSUPPORTED_PROBE_SITE", 1)["message"]
    assert validate(target, "-e", f"uprobe:assembly:+{offset + 4:#x}:entry").status == 0
    validate(target, "-e", f"uprobe:assembly:+{offset + 4:#x}").error("UNSUPPORTED_PROBE_SITE", 1)


@pytest.mark.privileged
def test_doctor_on_a_capable_host(build, start):
    target = start(build("seccomp.c"))
    maps = Path(f"/proc/{target.pid}/maps")
    before = maps.read_text()
    checks = xprobe("doctor", "--json", "--pid", target.pid).result()["checks"]
    assert maps.read_text() == before
    assert all(set(check) == {"name", "status", "detail", "hint"} for check in checks)
    faults = {each["name"]: each["status"] for each in checks if each["status"] != "available"}
    assert {name for name in faults if not name.startswith("cuda.")} == {"target.uretprobe"}
    assert faults["target.uretprobe"] == "restricted"


def test_doctor_without_bcc(tmp_path):
    checks = xprobe("doctor", "--json", env={"XPROBE_BCC_PATH": str(tmp_path)}).result()["checks"]
    bcc = next(check for check in checks if check["name"] == "ebpf.bcc")
    assert bcc["status"] == "unavailable"
    assert "apt-get install python3-bpfcc" in bcc["hint"]
