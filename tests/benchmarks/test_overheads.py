import pytest
from commands import value


def test_the_start_and_each_cheap_call_have_a_figure(cli, any_driver):
    start, calls = cli.measure(*any_driver, "-s", "overheads")
    steps = [value(start, name) for name in ("init", "context", "module_load", "first_launch")]
    assert value(start, "start") == pytest.approx(sum(steps), rel=1e-4)
    assert len(calls["metrics"]) == 6
    assert min(*steps, *(value(calls, name) for name in calls["metrics"])) > 0


def test_a_slow_context_and_slow_queries_fail_their_driver(cli):
    slow = "cuDevicePrimaryCtxRetain:50000,cuPointerGetAttribute:200,cuEventQuery:50"
    drivers = [*cli.driver("a", devices=1), *cli.driver("b", "590.1", devices=1, slow=slow)]
    cli("run", "-s", "overheads", "--rounds=3", *drivers, expect=1)
    changes = cli.json("compare", "580", "590", expect=1)["changes"]
    worse = {each["metric"] for each in changes if each["finding"] == "worse"}
    assert worse >= {"start", "context", "pointer_query", "event_query"}
