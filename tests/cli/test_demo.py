"""`demo` on a host that cannot probe functions."""

from support import by_name, warning, xprobe


def test_without_bcc_it_times_nvtx_ranges_and_says_why(tmp_path):
    outcome = xprobe("demo", "--json", "--duration", "1s", env={"XPROBE_BCC_PATH": str(tmp_path)})
    request = by_name(outcome.result())["handle_request"]
    assert (request["kind"], request["slowest"][0]["cause"]) == ("nvtx", "unknown")
    assert "Without eBPF" in warning(outcome.json, "LEFT_OUT")["message"]
    assert request["verdict"]["next_command"] is None
