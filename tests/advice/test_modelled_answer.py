"""`recommend` on a user's file, with no GPU."""

import pickle

import pytest
from trace_samples import DATA, entry, recorded, segment

from allocators.sizes import GiB, MiB
from allocbench.advice import answer_page, recommendation
from allocbench.advice.choosing import Goal
from allocbench.advice.modelled_answer import from_models
from allocbench.advice.question import Question
from allocbench.advice.workload import Workload
from allocbench.errors import Refusal
from allocbench.frameworks.table import FRAMEWORKS
from allocbench.text import document

EXPANDABLE = "torch:expandable=true"
LLM = DATA / "torch_llm.pickle.gz"


def answer(*files, goal="balanced", framework=None, limit=None):
    workload = Workload.read([DATA / file for file in files])
    question = Question(workload, Goal(goal), FRAMEWORKS.get(framework), limit)
    return from_models(question.within_the_programs_limit())


def statuses(found):
    return {each.allocator: each.status for each in found.ruled_out}


@pytest.mark.no_driver
def test_the_bytes_are_the_files_own_and_no_time_is_invented(cli):
    found = cli.json("recommend", LLM, "--framework=torch", "--goal=memory")
    assert (found["basis"], found["source"]["host"], found["gain"]["time"]) == ("model", None, None)
    assert (found["choice"]["allocator"], found["choice"]["peak_bytes"]) == (EXPANDABLE, 5372903424)
    assert {option["seconds"] for option in found["options"]} == {None}
    assert 4_898_156_546 <= found["smallest_limit_bytes"] <= 5_372_903_424


def test_the_answer_ends_with_how_to_confirm_it_and_has_a_page():
    found = answer(LLM)
    text = document.markdown(recommendation.document(found))
    assert (found.framework, "25.5 GiB on torch" in text) == ("torch", True)
    assert f"allocbench trial -a {EXPANDABLE} -- COMMAND" in text.splitlines()[-1]
    assert "<svg" in answer_page.page(found)


@pytest.mark.parametrize(("limit", "choice"), [(None, "torch"), (8 * GiB, EXPANDABLE)])
def test_for_latency_the_default_stays_unless_it_must_flush(limit, choice):
    found = answer(LLM, goal="latency", limit=limit)
    assert (found.choice.allocator, found.default_is_as_good) == (choice, False)
    assert max(option.peak_bytes for option in found.options) <= (limit or 26 * GiB)


def test_a_limit_that_no_model_fits_in_is_refused():
    with pytest.raises(Refusal, match=r"no allocator fits in 4\.57 GiB"):
        answer(LLM, limit=4_900_000_000 + 2 * MiB)


def test_what_the_program_already_uses_is_not_advised():
    found = answer("wild/already_expandable.pickle", goal="memory")
    assert (found.default, found.default_is_as_good, found.snippets) == (EXPANDABLE, True, [])
    assert f"The program already runs on {EXPANDABLE}." in found.notes


def test_a_failed_request_is_part_of_the_need():
    with pytest.raises(Refusal, match=r"has 520 MiB .* with a request that failed"):
        answer("wild/rmm_failed_request.csv", limit=128 * MiB)
    found = answer("wild/rmm_failed_request.csv")
    assert (found.choice.peak_bytes, found.smallest_limit_bytes) == (520 * MiB, 520 * MiB)


@pytest.mark.parametrize("goal", ["latency", "memory", "balanced"])
def test_what_ran_out_of_memory_is_not_kept(goal):
    found = answer("torch_oom.pickle.gz", goal=goal)
    assert (found.choice.allocator, statuses(found)["torch"]) == (EXPANDABLE, "out-of-memory")
    assert found.memory_limit_bytes == 3_208_642_560


def test_a_workload_that_is_too_large_gets_figures_for_a_gpu_with_room(tmp_path):
    snapshot = recorded("torch_oom")
    snapshot["device_traces"][0][-1]["device_free"] = MiB
    (path := tmp_path / "large.pickle").write_bytes(pickle.dumps(snapshot))
    found = answer(path)
    assert found.choice.peak_bytes >= 1_779_433_472 + 900 * MiB
    assert "no allocator will help" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("name", "allocator", "reason"),
    [
        ("torch_graphs", "torch:backend=cudaMallocAsync", "CUDA graphs"),
        ("torch_graphs", "rmm-pool", "CUDA graphs"),
        ("torch_streams", "rmm-pool", "record_stream"),
    ],
)
def test_what_the_trace_shows_to_be_unsafe_is_ruled_out(name, allocator, reason):
    question = Question(Workload.read([DATA / f"{name}.pickle.gz"]))
    (found,) = (each for each in from_models(question).ruled_out if each.allocator == allocator)
    assert (found.status, reason in found.reason) == ("unsafe", True)
    assert allocator not in question.deployable()  # nor would a search on a GPU try it


@pytest.mark.parametrize(
    ("file", "choice", "confirm"),
    [
        ("gpt2_train_rmm.dev0.csv.gz", "best-fit", "trial -a best-fit"),
        ("sizes.csv", "slab", "snippet"),
    ],
)
def test_cpp_gets_what_does_not_wait_for_the_driver(file, choice, confirm):
    found = answer(file, framework="cuda")
    assert (found.choice.allocator, confirm in found.confirm) == (choice, True)
    assert found.snippets[0].code.endswith(f"// Build: {found.snippets[0].build}\n")


def test_models_that_take_turns_need_room_for_the_largest():
    found = answer("sizes.csv", "wild/with_count.csv", goal="memory", framework="cuda")
    assert found.choice.peak_bytes == pytest.approx(170_916_864, rel=0.03)


def answer_for(folder, snapshot, **options):
    (path := folder / "changed.pickle").write_bytes(pickle.dumps(snapshot))
    return answer(path, **options)


def test_graphs_from_before_the_recording_count(tmp_path):
    pool = segment(GiB, ("inactive", GiB, 0)) | {"segment_pool_id": (0, 1), "stream": 7}
    history = [
        entry(action, 0, 20 * MiB) for action in ("segment_alloc", "alloc", "free_completed")
    ]
    segments = [segment(0, ("inactive", 20 * MiB, 0)), pool]
    found = answer_for(tmp_path, {"segments": segments, "device_traces": [history]})
    assert statuses(found)["torch:backend=cudaMallocAsync"] == "unsafe"
    assert "captured before the recording hold 1 GiB" in " ".join(found.notes)


@pytest.mark.parametrize("beside", ["a fuller device", "a larger request that it got over"])
def test_the_setting_that_ended_the_program_is_not_kept(tmp_path, beside):
    snapshot = recorded("torch_oom")
    if beside == "a fuller device":
        snapshot["segments"].append(segment(0, ("active_allocated", 8 * GiB, 8 * GiB), device=1))
    else:
        handled = {"action": "oom", "size": 90 * GiB, "stream": 0, "device_free": 70 * GiB}
        snapshot["device_traces"][0].insert(0, handled)
    found = answer_for(tmp_path, snapshot, goal="latency")
    assert (statuses(found)["torch"], found.memory_limit_bytes) == ("out-of-memory", None)
    assert found.choice.allocator == EXPANDABLE


def test_a_default_that_stays_has_nothing_to_paste():
    parts = recommendation.document(answer(LLM, goal="latency"))
    assert (parts[0].text, any(isinstance(p, document.Code) for p in parts)) == (
        "Keep torch",
        False,
    )
