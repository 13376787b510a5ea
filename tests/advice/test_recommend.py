from dataclasses import replace

import pytest
from commands import Cli

from allocators.sizes import MiB
from allocbench import recommend
from allocbench.advice import answer_page, recommendation
from allocbench.advice.answering import may_hold_more
from allocbench.advice.choosing import Candidate, Goal, beats, in_order, is_unresolved
from allocbench.advice.measured import candidates_in
from allocbench.advice.question import Question
from allocbench.advice.stored_answer import from_own_run, from_stored
from allocbench.advice.workload import Workload
from allocbench.errors import EXPECTED, Refusal
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.store.files import RunFile
from allocbench.store.run import Facts, Metric, Row, Run, Sample, Status, SuiteInfo, Value
from allocbench.text import document
from allocbench.traces import write
from allocbench.traces.pairing import FAILED, as_calls, from_calls

METRICS = {"swap": Metric("seconds"), "peak_bytes": Metric("bytes")}


def ask(files=(), goal=Goal.BALANCED, framework=None, memory_limit_bytes=None):
    return Question(Workload.read(files), goal, FRAMEWORKS.get(framework), memory_limit_bytes)


def text_of(answer):
    return document.markdown(recommendation.document(answer))


def candidate(name, seconds, peak, **others):
    return Candidate(name, [seconds * wobble for wobble in (0.99, 1, 1.01)], [peak] * 3, **others)


@pytest.mark.parametrize(
    ("goal", "best"), [("latency", "fast"), ("memory", "small"), ("balanced", "middling")]
)
def test_each_goal_has_its_winner(goal, best):
    field = [
        candidate("small", 100, 100),
        candidate("middling", 1.2, 110),
        candidate("fast", 1, 200),
    ]
    assert in_order(field, Goal(goal))[0].allocator == best


@pytest.mark.parametrize("knows", [False, True])
def test_an_async_peak_is_in_doubt_unless_the_trace_knows_when_the_gpu_was_idle(tmp_path, knows):
    trace = from_calls("test", as_calls([(frees, 1, MiB, 0, 0, 0) for frees in (False, True)]))
    write(replace(trace, idle=trace.sizes > 0 if knows else None), path := tmp_path / "trace")
    specs = ("async-pool:release=max", "torch:backend=cudaMallocAsync", "torch", "rmm-pool")
    doubts = [may_hold_more(Workload.read([path]), spec) for spec in specs]
    assert doubts == [not knows, not knows, False, False]


def test_ties_are_settled_by_time_and_then_by_the_first_pass():
    field = [candidate("slow", 9, 100), candidate("cold", 1, 101, first_passes=[5])]
    field.append(candidate("primed", 1.02, 101, first_passes=[2]))
    assert [each.allocator for each in in_order(field, Goal.MEMORY)] == ["primed", "cold", "slow"]


def test_noise_in_the_first_pass_does_not_displace_the_plain_setting():
    field = [
        candidate("plain", 1, 100, first_passes=[1.1]),
        candidate("sized", 1, 100, first_passes=[1]),
    ]
    assert in_order(field, Goal.BALANCED)[0].allocator == "plain"


def test_a_fast_swap_does_not_excuse_a_stutter():
    steady = candidate("steady", 2, 100, request_p99s=[1, 1.01, 0.99])
    jerky = candidate("jerky", 1, 100, request_p99s=[3, 3.1, 2.9])
    assert in_order([jerky, steady], Goal.LATENCY) == [steady, jerky]
    assert beats(steady, jerky, Goal.LATENCY)
    assert beats(jerky, steady, Goal.MEMORY)


def test_the_default_stands_unless_it_is_surely_beaten():
    default = candidate("default", 1, 100)
    assert beats(candidate("faster", 0.8, 100), default, Goal.LATENCY)
    assert beats(candidate("smaller", 1, 90), default, Goal.LATENCY)
    assert not beats(candidate("barely", 0.97, 99), default, Goal.LATENCY)
    noisy = Candidate("noisy", [0.3, 0.8, 1.5], [100] * 3)
    assert not beats(noisy, default, Goal.LATENCY)
    assert is_unresolved(noisy, default, Goal.LATENCY)
    assert not beats(candidate("faster but larger", 0.5, 120), default, Goal.MEMORY)


def row(allocator, seconds, peak, path="native", **params):
    values = {"swap": Value(seconds), "peak_bytes": Value(peak * MiB)}
    notes = {"call_path": path, "calls": 1000}
    samples = [Sample(0, metrics=values, notes=notes, round=number) for number in range(3)]
    return Row("hot_swap", allocator, {"service": "light", **params}, "hash", samples=samples)


def figures(rows, question=None, rounds=None):
    run = Run(None, {}, {}, {}, {"hot_swap": SuiteInfo("?", METRICS, ("swap",), ())}, rows)
    return candidates_in(run, question or ask(), rounds)


def test_only_the_rounds_asked_for_count_and_native_calls_pay_for_python():
    rows = [row("cupy-pool", 1e-3, 1, "python"), row("async-pool", 0.6e-3, 1)]
    python, native = figures(rows, rounds=range(1, 3))
    assert (python.times, native.times) == ([1e-3] * 2, pytest.approx([1.1e-3] * 2))
    rows[0].samples[0].status = Status.WRONG_DATA
    assert [each.times for each in figures(rows, rounds=range(1, 3))] == [[0.6e-3] * 2]


def best(question, rows):
    return in_order(figures(rows, question), question.goal)[0].allocator


def test_cupy_pays_for_its_wrapper_round_other_allocators():
    rows = [row("cupy-pool", 1e-3, 1, "python"), row("rmm-arena", 0.3e-3, 1)]
    question = ask(goal=Goal.LATENCY, framework="cupy")
    assert [t.seconds for t in figures(rows, question)] == pytest.approx([1e-3, 3.8e-3])
    assert best(question, rows) == "cupy-pool"
    assert best(ask(goal=Goal.LATENCY), rows) == "rmm-arena"


def test_a_replay_cannot_vouch_for_a_threshold_under_the_peak(tmp_path):
    specs = ["async-pool", "async-pool:release=44MiB", "async-pool:release=64MiB"]
    rows = [row(spec, seconds, 64) for seconds, spec in enumerate(specs, 1)]
    assert best(ask((trace_in(tmp_path),)), rows) == "async-pool:release=64MiB"
    assert best(ask(), rows) == "async-pool"


def store(results, rows, name="ab", day=2):
    started = f"2026-01-0{day}T03:04:05+00:00"
    facts = Facts(name * 20, "gpu7", started, "standard", 8, "H100", "580.1", None, False, "g")
    suites = {each.suite: SuiteInfo("?", METRICS, ("swap",), ()) for each in rows}
    plan = [Row(each.suite, each.allocator, each.params, each.workload_hash) for each in rows]
    file = RunFile.create(results, Run(facts, {}, {}, {}, suites, plan))
    for number in range(3):
        samples = [each.samples[number] for each in rows]
        for index, sample in enumerate(samples):
            sample.row = index
        file.add_samples(number, samples, 1)
    file.finish()
    return results


@pytest.fixture
def stored(cli):
    rows = [row("cuda-malloc", 0.08, 100), row("async-pool:release=max", 0.01, 104)]
    rows += [row("rmm-pool", 0.005, 160), row("torch", 0.004, 100)]
    rows += [row("managed", 0.001, 1), row("zero-copy", 0.001, 1)]
    return store(cli.results, rows)


def test_stored_runs_answer_for_each_framework(stored):
    cpp = from_stored(ask(framework="cuda"), stored)
    assert cpp.choice.allocator == "async-pool:release=max"
    assert (cpp.gain.time.value, cpp.gain.memory.value) == pytest.approx((8, 100 / 104))
    assert [each.allocator for each in cpp.options if not each.efficient] == []
    assert {each.allocator: each.status for each in cpp.ruled_out} == {
        **dict.fromkeys(["cuda-malloc", "rmm-pool"], "outranked"),
        **dict.fromkeys(["torch", "managed", "zero-copy"], "not-deployable"),
        **dict.fromkeys(["async-pool", "rmm-binning", "best-fit", "slab"], "not-tried"),
    }
    assert "```cpp\n#include" in text_of(cpp)

    torch = from_stored(ask(framework="torch"), stored)
    assert (torch.choice.allocator, torch.default_is_as_good) == ("torch", True)


def test_cpp_gets_rmms_pool_as_it_is_built_from_cpp(cli):
    rows = [row("cuda-malloc", 0.08, 100), row("rmm-pool", 0.001, 100)]
    store(cli.results, [*rows, row("rmm-pool:build=cpp", 0.005, 100)])
    cpp = from_stored(ask(framework="cuda"), cli.results)
    assert cpp.choice.allocator == "rmm-pool:build=cpp"
    assert "rmm::mr::pool_memory_resource" in cpp.snippets[0].code
    assert "log message" not in text_of(cpp)
    reasons = {each.allocator: each.reason for each in cpp.ruled_out}
    assert reasons["rmm-pool"] == "the program would get rmm-pool:build=cpp instead"
    assert from_stored(ask(framework="rmm"), cli.results).choice.allocator == "rmm-pool"


@pytest.mark.parametrize(
    ("has_builds", "spec"), [(True, "rmm-pool:build=cpp"), (False, "rmm-pool")]
)
def test_a_search_tries_one_build_of_the_pool(has_builds, spec):
    pools = replace(ask(framework="cuda"), has_builds=has_builds).deployable()
    plain, *sized = (each for each in pools if each.startswith("rmm-pool"))
    assert (plain, len(sized)) == (spec, 4)
    assert all(each.startswith(spec) and ("build" in each) == has_builds for each in sized)


def test_nobody_is_told_to_leave_a_default_that_was_not_measured(stored):
    answer = from_stored(ask(framework="cupy"), stored)
    assert (answer.default_was_measured, answer.gain) == (False, None)
    assert recommendation.document(answer)[0].text.startswith("No verdict: cupy-pool was not")


def test_a_run_that_compares_the_default_is_preferred_to_a_later_one(stored):
    store(stored, [row("cuda-malloc", 1, 1), row("rmm-pool", 1, 1)], "cd", day=3)
    store(stored, [row("cuda-malloc", 1, 1), row("host-caching", 1, 1)], "ef", day=4)
    runs = [from_stored(ask(framework=f), stored).source.run[:2] for f in ("torch", "cuda")]
    assert runs == ["ab", "cd"]


def test_another_workloads_sizes_and_peaks_are_not_applied_to_the_default_model(cli):
    rows = [row("cuda-malloc", 1, 100), row("rmm-arena:size=100MiB", 0.001, 100)]
    store(cli.results, [*rows, row("async-pool:release=max", 0.01, 100)])
    answer = from_stored(ask(memory_limit_bytes=2050 * MiB), cli.results)
    assert answer.choice.allocator == "async-pool:release=max"
    assert "The limit was not checked." in answer.notes
    assert (answer.memory_limit_bytes, answer.basis) == (None, "suite")
    assert from_own_run(ask((cli.model([100]),)), cli.results) is None


def test_a_stored_load_of_the_users_own_model_is_known_as_theirs(cli):
    model = cli.model([100, 4096])
    cli.measure(*cli.driver(), "-shot_load", "--workload", model, "-acuda-malloc", "-aasync-pool")
    assert from_own_run(ask((model,)), cli.results).workload == model.name


def test_a_limit_is_set_against_the_default_models_peaks_and_no_others(stored):
    def answer(limit):
        return from_stored(ask((), Goal.LATENCY, "rmm", limit), stored)

    assert (
        "The limit was not checked." in answer(2050 * MiB).notes
    )  # hot_swap has models of its own
    loads = [row("rmm-pool", 0.005, 2300), row("async-pool:release=max", 0.01, 2100)]
    store(stored, [replace(each, suite="hot_load", params={}) for each in loads], "cd", day=1)
    assert (answer(None).workload, answer(None).suite) == (
        "the suite's default workload",
        "hot_swap",
    )
    assert answer(None).choice.allocator == "rmm-pool"
    within = answer(2200 * MiB)
    assert (within.workload, within.choice.allocator) == ("the default model", loads[1].allocator)
    with pytest.raises(Refusal, match="held more than 2 GiB in run cdcdcdcd, which had no limit"):
        answer(2048 * MiB)


def test_what_the_suite_says_of_its_figures_is_passed_on(cli):
    rows = [row("cuda-malloc", 1, 1), row("async-pool", 0.1, 1), row("rmm-pool", 9, 9)]
    for each in rows:
        each.samples[0].notes["remark"] = "overloaded"
    notes = from_stored(ask(), store(cli.results, rows)).notes
    assert "With cuda-malloc and async-pool: overloaded." in notes


def test_a_trace_of_more_devices_than_gpus_is_judged_by_its_busiest(tmp_path):
    calls = [(False, 1, 3, 0, 0, 0), (False, 1, 5, 1, 0, 0), (True, 1, 3, 0, 0, 0)]
    calls += [(False, 2, 7, 1, 0, 0), (True, 1, 5, 1, 0, 0)]
    write(from_calls("test", as_calls(calls)), path := tmp_path / "two.trace")
    workload = Workload.read([path])
    assert workload.within(2) is workload
    (alone,) = workload.within(1).traces
    assert alone.live_bytes(1).tolist() == [5, 12, 7]
    assert alone.peaks == {1: 12}
    assert "busiest alone, device 1" in alone.warnings[0]


@pytest.mark.no_driver
def test_with_no_runs_of_ones_own_the_recorded_ones_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    answer = recommend(framework="torch").to_dict()
    assert answer["source"]["host"].startswith("reference-")
    untried = [each["allocator"] for each in answer["ruled_out"] if each["status"] == "not-tried"]
    assert "torch:roundup=4" in untried


def test_an_outlier_does_not_flatten_the_answers_chart(cli):
    rows = [row("cuda-malloc", 1, 100), row("async-pool", 0.1, 80), row("rmm-arena", 1, 70 * 1024)]
    assert "↑ 70 GiB" in answer_page.page(from_stored(ask(), store(cli.results, rows)))


@pytest.mark.no_driver
def test_with_no_gpu_the_answer_names_its_machine(cli, stored):
    text = text_of(recommend(framework="torch", results=stored))
    assert "from run abababab of 2026-01-02 on gpu7 (H100, driver 580.1)" in text
    assert "No stored run has measured the default model" in text
    assert "The default, torch, is as good as any in that run" in text
    with pytest.raises(Refusal, match="holds no run"):
        recommend(results=cli.folder / "elsewhere")


@pytest.mark.no_driver
def test_the_command_prints_the_functions_answer_and_writes_a_page(cli, stored):
    printed = cli.json("recommend", "--framework", "cuda", "--html", "answer.html")
    assert printed == recommend(framework="cuda", results=stored).to_dict()
    page = (cli.folder / "answer.html").read_text()
    assert "<h1>Use async-pool:release=max</h1>" in page
    assert "<svg" in page
    assert "#include &lt;" in page
    (cli.folder / "mine.html").write_text("my own page")
    assert "mine.html" in cli.refusal("recommend", "--html", "mine.html")


def trace_in(folder):
    calls = [(False, 1, 20 * MiB), (False, 2, 20 * MiB), (True, 1, 20 * MiB)]
    write(from_calls("test", as_calls([(*call, 0, 0, 0) for call in calls])), folder / "a.trace")
    return folder / "a.trace"


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """`cuMemFree` is made so slow that a pool must win."""
    cli = Cli(tmp_path_factory.mktemp("search"))
    driver = cli.driver(devices=1, memory=256 * MiB, slow="cuMemFree:50000")
    options = ["--framework=cuda", "--goal=latency", "--memory-limit=100MiB", "--rounds=4"]
    return cli, cli.json("recommend", trace_in(cli.folder), *options, *driver)


@pytest.mark.slow
def test_the_winner_is_measured_afresh_against_the_default(search):
    cli, answer = search
    assert answer["choice"]["allocator"].startswith(("async-pool", "best-fit"))
    assert (answer["default"], answer["default_is_as_good"]) == ("cuda-malloc", False)
    assert answer["gain"]["time"]["low"] <= answer["gain"]["time"]["value"]
    processes = {option["allocator"]: option["processes"] for option in answer["options"]}
    assert processes.pop(answer["choice"]["allocator"]) == processes.pop("cuda-malloc") == 4
    assert set(processes.values()) <= {1, 3}
    assert (answer["basis"], answer["snippets"][0]["language"]) == ("replay", "cpp")
    assert not cli.results.exists()


def test_the_smallest_limit_is_the_first_that_holds_the_pool(search):
    _, answer = search
    assert 0 <= answer["smallest_limit_bytes"] - answer["choice"]["peak_bytes"] <= 4 * MiB
    statuses = {each["allocator"]: each["status"] for each in answer["ruled_out"]}
    assert statuses["rmm-pool:build=cpp"] == "skipped"
    assert [statuses[name] for name in ("rmm-pool", "torch", "managed")] == [
        "skipped",
        "not-deployable",
        "not-tried",
    ]


def test_models_take_turns_within_the_limit(cli):
    models = [cli.model([MiB] * count, f"{count}.safetensors") for count in (1, 3)]
    options = ["--memory-limit=8MiB", "--rate=5000", "--kernel-us=20", "--rounds=2"]
    driver = cli.driver(devices=1, memory=64 * MiB)
    text = cli("recommend", *models, "--framework=cuda", "--goal=memory", *options, *driver).stdout
    assert "For 1.safetensors + 3.safetensors under hot_swap" in text
    assert "peak 4 MiB" in text
    assert "The smallest memory limit that still works is 4 MiB." in text
    assert "async-pool:release=max" in text.partition("Ruled out")[2]  # it grows by 32 MiB


def test_bad_questions_are_refused(cli):
    trace, model = trace_in(cli.folder), cli.model([100])
    for files, options, cause in [
        ([], {"goal": "latancy"}, "did you mean 'latency'"),
        ([trace, model], {}, "one recorded trace"),
        ([model], {"scale": 0.5}, "--scale"),
        ([], {"framework": "pytorch"}, "did you mean 'torch'"),
        ([trace], {"memory_limit": "1MiB"}, "41,943,040 bytes"),
        ([], {"rate": 5000}, "fill a second"),
        ([], {"rounds": 1}, "--rounds"),
    ]:
        with pytest.raises(EXPECTED, match=cause):
            recommend(files, **options)


def test_a_trace_that_the_gpu_cannot_hold_is_refused(cli):
    assert "--scale 0." in cli.refusal(
        "recommend", trace_in(cli.folder), *cli.driver(memory=16 * MiB)
    )


def test_a_busy_gpu_is_refused(cli):
    (pids := cli.folder / "pids").write_text("4242")
    line = cli.refusal("recommend", cli.model([8]), *cli.driver(), STANDIN_BUSY_FILE=str(pids))
    assert "pid 4242" in line


def test_the_smallest_limit_is_never_rounded_down(stored):
    answer = replace(from_stored(ask(), stored), smallest_limit_bytes=6190 * MiB)
    assert "still works is 6190 MiB." in text_of(answer)


@pytest.mark.parametrize("mib", [30, 999])
def test_a_search_counts_a_failed_request_or_says_that_it_cannot(cli, mib):
    calls = [(False, 1, 8 * MiB, 0, 0, 0), (False, FAILED, mib * MiB, 0, 0, 0)]
    write(from_calls("test", as_calls(calls)), path := cli.folder / "failed.trace")
    options = ["--framework=rmm", "--goal=memory", "--rounds=2"]
    answer = cli.json("recommend", path, *options, *cli.driver(devices=1, memory=128 * MiB))
    figures = answer["choice"]["peak_bytes"], answer["smallest_limit_bytes"]
    assert figures == ((38 * MiB, 38 * MiB) if mib == 30 else (8 * MiB, None))
    assert ("needs 1007 MiB, which no" in " ".join(answer["notes"])) is (mib == 999)
