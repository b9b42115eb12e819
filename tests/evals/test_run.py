import io
import json

import pytest
from langchain_core.messages import AIMessage
from PIL import Image

from langchain_agent_skills import ConfigurationError, Skill
from langchain_agent_skills.evals import Spread, aevaluate_skill, evaluate_skill
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import run, write_skill

TOTAL = "total = sum(map(int, open('in.txt')))\nopen('out.txt', 'x').write(str(total))\nprint(total)"
USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


@pytest.fixture
def make_skill(tmp_path, in_tmp_path):
    def make(*cases, extra="", files=None):
        cases = [{"prompt": "Add them.", "files": ["evals/files/in.txt"], "assertions": case} for case in cases]
        bundled = {"scripts/total.py": TOTAL, "evals/files/in.txt": "20\n22", "evals/evals.json": json.dumps(cases)}
        return write_skill(tmp_path / "adder", body="MARK", files=bundled | (files or {}), extra=extra)

    return make


def adding(messages):
    if messages[-1].type == "tool":
        return AIMessage(messages[-1].text, usage_metadata=USAGE)
    if messages[0].type == "system" and "adder" in messages[0].text:
        return AIMessage("", tool_calls=[run("adder", "total.py")], usage_metadata=USAGE)
    return AIMessage("About 40.", usage_metadata=USAGE)


def test_each_case_runs_on_both_sides_in_a_fresh_workspace(make_skill, tmp_path):
    folder = make_skill(['The answer contains "42"', "The file out.txt exists"], ['The answer contains "4"'])
    steps = []
    report = evaluate_skill(
        folder, ScriptedModel(adding), runs=2, output="kept", progress=lambda _, *step: steps.append(step)
    )
    assert report.spread() == Spread(1, 0)
    assert report.spread(with_skill=False) == Spread(0.5, pytest.approx(3**-0.5))
    assert [report.delta(measure) for measure in ("pass_rate", "calls", "tool_calls", "tokens")] == [0.5, 1, 1, 10]
    assert [(trial.used_skill, trial.files) for trial in report.trials[:2]] == [(True, ["out.txt"]), (False, [])]
    assert steps == [(done, 8) for done in range(1, 9)]
    assert (tmp_path / "kept/eval-2/with_skill/run-2/out.txt").read_text() == "42"
    assert not (tmp_path / ".skill-workspaces").exists()


async def test_the_judge_sees_the_work_and_grades_only_what_code_cannot(make_skill):
    folder = make_skill(["It is right", 'The answer contains "42"', "It is kind", "It is brief"])
    judge = ScriptedModel(["**1. PASS**: says 42\n2) fail - curt\n3. PASS: a\n3. FAIL: b", "I cannot say."])
    having, lacking = (await aevaluate_skill(folder, ScriptedModel(adding), judge=judge)).trials
    verdicts = [(grade.graded_by, grade.passed) for grade in having.assertion_results]
    assert verdicts == [("judge", True), ("plain", True), ("judge", False), ("judge", None)]
    assert (having.pass_rate, lacking.pass_rate, having.calls) == (2 / 3, 0, 2)
    assert all(part in judge.inputs[0].messages[1].text for part in ('"out.txt": "42"', "total.py", "3. It is brief"))


def test_a_judge_that_takes_pictures_is_shown_them(make_skill):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "png")
    script = f"open('chart.png', 'wb').write({picture.getvalue()!r})"
    judge = ScriptedModel(lambda _: "1. PASS: black", profile={"image_inputs": True})
    evaluate_skill(make_skill(["It is black"], files={"scripts/total.py": script}), ScriptedModel(adding), judge=judge)
    assert judge.inputs[0].messages[1].content[-1]["type"] == "image"


def test_the_agent_cannot_read_the_expected_answers(make_skill):
    folder = make_skill(['The answer contains "SEALED"'])
    calls = [
        tool_call("read_skill_resource", skill_name="adder", resource_name="evals/evals.json"),
        tool_call("run_workspace_command", skill_name="adder", command='cat "$SKILL_DIR"/{SKILL.md,evals/evals.json}'),
    ]
    model = ScriptedModel([calls, lambda messages: str([message.text for message in messages[-2:]]), "No."])
    having, _ = evaluate_skill(folder, model).trials
    assert "MARK" in having.answer
    assert having.pass_rate == 0


def test_a_run_that_never_ends_is_stopped_and_passes_nothing(make_skill):
    model = ScriptedModel(lambda _: tool_call("load_skill", skill_name="adder"))
    report = evaluate_skill(make_skill(['The answer does not contain "x"']), model, max_calls=3)
    assert ([(trial.calls, trial.pass_rate) for trial in report.trials], len(model.inputs)) == ([(3, 0)] * 2, 6)
    assert report.spread("tokens") is None


def test_an_outage_is_not_taken_for_a_result(make_skill):
    def down(_):
        raise ConnectionError("key sk-123")

    folder = make_skill(['The answer contains "a"'], ['The answer contains "b"'])
    with pytest.raises(ConnectionError):
        evaluate_skill(folder, ScriptedModel(down))
    report = evaluate_skill(folder, ScriptedModel(["a", "a", "wrong", down]))
    assert (report.trials[-1].error, report.spread(), report.delta()) == ("ConnectionError", Spread(1, None), 0)
    assert "sk-123" not in json.dumps(report.to_dict())


def test_a_skill_for_users_only_is_given_by_its_command(make_skill):
    folder = make_skill(['The answer contains "MARK"'], extra="disable-model-invocation: true\n")
    report = evaluate_skill(folder, ScriptedModel(lambda messages: " ".join(m.text for m in messages)))
    assert report.delta() == 1


def test_a_skill_in_code_takes_a_file_and_mistakes_cost_no_call(tmp_path):
    file, skill = tmp_path / "cases.json", Skill("s", "x", "Go.")
    file.write_text(json.dumps([{"id": name, "prompt": "Hi", "assertions": ["It greets"]} for name in "ab"]))
    report = evaluate_skill(skill, ScriptedModel(lambda _: "1. PASS"), file=file, only=["b"])
    assert [(trial.case, trial.pass_rate) for trial in report.trials] == [("b", 1), ("b", 1)]
    for options in ({}, {"file": file, "plain_only": True}, {"file": file, "runs": 0}):
        with pytest.raises(ConfigurationError):
            evaluate_skill(skill, ScriptedModel([]), **options)
