"""`evaluate_answers`: what is asked, how it is scored, and what compares."""

import json
from pathlib import Path

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.api import context
from evalkit.conversation import plain_text
from evalkit.settings import Settings
from tests import hub, tiny

SUMS = [{"id": f"n{n}", "prompt": f"{n} + 1?", "answer": n + 1} for n in range(4)]


class Says:
    def __init__(self, text="2"):
        self.text, self.calls = text, []

    def generate(self, prompts, **settings):
        self.calls.append((prompts, settings))
        return [self.text] * len(prompts)


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gsm8k():
    def rows(split, count):
        solved = "2 * 9 = <<2*9=18>>18\n#### 1,800"
        return [{"question": f"{split} {n}?", "answer": solved} for n in range(count)]

    hub.write(Path("hub"), "openai/gsm8k", "main", test=rows("test", 3), train=rows("train", 6))


def written(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_a_benchmark_has_an_instruction_for_chat_and_the_same_examples_for_a_base_model(gsm8k):
    model = Says(" So 1800.\nQuestion: and 3?")
    assert evalkit.evaluate(model, "gsm8k", data_dir="hub").acc == 0
    assert model.calls[0][0][0].startswith("test 0?\n\nPlease reason step by step")
    result = evalkit.evaluate(model, "gsm8k", chat=False, data_dir="hub")
    assert (result.title, result.acc) == ("gsm8k/generated+5shot", 1)
    prompts, settings = model.calls[1]
    examples = "".join(
        f"Question: train {n}?\nAnswer: 2 * 9 = 18\nThe answer is \\boxed{{1,800}}.\n\n"
        for n in range(5)
    )
    assert prompts == [f"{examples}Question: test {n}?\nAnswer:" for n in range(3)]
    assert (settings["stop"], settings["chat"]) == (["\nQuestion:"], False)


@pytest.mark.parametrize(
    ("name", "hub_id", "split", "row"),
    [
        ("math500", "HuggingFaceH4/MATH-500", "test", {"problem": "?", "answer": r"\frac{146}{2}"}),
        ("aime24", "Maxwell-Jia/AIME_2024", "train", {"ID": "I-1", "Problem": "?", "Answer": 73}),
        ("aime25", "math-ai/aime25", "test", {"id": 0, "problem": "?", "answer": "073"}),
    ],
)
def test_mathematics(name, hub_id, split, row):
    hub.write(Path("hub"), hub_id, "default", **{split: [row]})
    model = Says(r"\boxed{73}")
    assert evalkit.evaluate_answers(model, name, chat=False, data_dir="hub").acc == 1
    assert model.calls[0][0][0].count("The answer is $\\boxed{") == 5


def test_any_multiple_choice_set_is_answered_by_reasoning():
    Path("exam.csv").write_text("question,A,B,answer\nOne?,x,y,y\nTwo?,x,y,x\n")
    model = Says("A is out. The answer is (B).")
    for result in (
        evalkit.evaluate(model, "exam.csv", "reasoning"),
        evalkit.evaluate_answers(model, "exam.csv"),
    ):
        assert result.items.acc.tolist() == [1, 0]
        assert (result.title, result.acc.chance) == ("exam/reasoning+chat", 0.5)
    assert model.calls[0][0][0].startswith("One?\n\nA. x\nB. y\n\nThink step by step.")


def test_system_prompts_examples_and_templates():
    model = Says()
    evalkit.evaluate_answers(model, SUMS[:2], "number", "Sum {{ prompt }}", system="Be.", shots=1)
    assert [(turn["role"], turn["content"]) for turn in model.calls[0][0][0]] == [
        *(("system", "Be."), ("user", "Sum 1 + 1?"), ("assistant", "2"), ("user", "Sum 0 + 1?"))
    ]
    rows = [{"Source Text": "ein sehr langer Satz hier", "target": "2"}]
    assert evalkit.evaluate_answers(model, rows, "exact", "Say {{ source_text }}").acc == 1
    assert model.calls[1][0] == ["Say ein sehr langer Satz hier"]
    with pytest.raises(EvalkitError, match="is the same for"):
        evalkit.evaluate_answers(model, SUMS, "number", "Sum {{ category }}")
    with pytest.raises(EvalkitError, match="has no topic"):
        evalkit.evaluate_answers(model, SUMS, "number", "{{ prompt }} {{ topic }}")


def test_a_system_prompt_for_multiple_choice():
    item = evalkit.Item("Why?", ["x", "y"], 0)
    plain, chat = (evalkit.load_prompt("cloze", chat=own, system="Be.") for own in (False, True))
    assert plain(item).context == "Be.\n\nQuestion: Why?\nAnswer:"
    assert chat(item).context[0] == {"role": "system", "content": "Be."}
    assert chat.label == "cloze+chat+system"


def test_code_keeps_its_white_space_both_ways():
    model, code = Says("    return 1\n"), 'def f():\n    """One."""\n'

    def runs(response, item):
        return item.prompt + response == code + "    return 1\n"

    rows = written("code.jsonl", [{"prompt": code}])
    assert evalkit.evaluate_answers(model, rows, runs, chat=False).acc == 1
    assert evalkit.evaluate_answers([model.text], rows, runs).acc == 1


def test_samples_give_a_mean_a_majority_and_pass_at_k_with_errors_over_items():
    samples = [["1", "1", "7", "8"], ["9", "9", "2", "no"], ["3", "3", "4", "4.0"], ["0"] * 4]
    result = evalkit.evaluate_answers(samples, SUMS, "number")
    assert result.items.acc.tolist() == [0.5, 0.25, 0.5, 0]
    assert result.items.majority.tolist() == [1, 0, 0.5, 0]
    assert result.items.pass_at_2.tolist() == pytest.approx([5 / 6, 0.5, 5 / 6, 0])
    assert (result.pass_at(1), result.pass_at(4), result.acc.n) == (result.acc, 0.75, 4)
    assert result.acc.standard_error == pytest.approx(result.items.acc.sem())
    with pytest.raises(EvalkitError, match="at least that many samples"):
        result.pass_at(5)


def test_a_models_samples_differ_and_another_grader_generates_nothing(checkpoint, forward_calls):
    how = {"samples": 3, "max_new_tokens": 8}
    first = evalkit.evaluate_answers(checkpoint, SUMS, "number", **how)
    assert all(len(set(own)) == 3 for own in first.items.response)
    forward_calls.clear()
    second = evalkit.evaluate_answers(checkpoint, SUMS, "exact", **how)
    assert not forward_calls
    assert second.items.response.equals(first.items.response)
    with pytest.raises(EvalkitError, match="a different grader"):
        evalkit.compare(second.acc, first.acc)
    with pytest.raises(EvalkitError, match="At temperature 0"):
        evalkit.evaluate_answers(checkpoint, SUMS, "number", samples=2, temperature=0)


def test_cut_and_unreadable_answers_are_wrong_and_counted_apart():
    tokenizer = tiny.tokenizer(chat="{{ messages[-1].content }}")
    model = evalkit.load_model(tiny.reciting(tokenizer, "?1 abc</s>"), tokenizer=tokenizer)
    rows = [SUMS[0], {"prompt": "a", "answer": 1}, {"prompt": "?", "answer": 5}]
    whole, cut = (
        evalkit.evaluate_answers(model, rows, "number", max_new_tokens=most) for most in (9, 4)
    )
    columns = ["acc", "unreadable", "wrong", "cut"]
    assert whole.items[columns].to_numpy().argmax(1).tolist() == [0, 1, 2]
    assert (cut.acc, cut.items.cut.tolist()) == (0, [1, 0, 1])
    assert cut.notes[0].startswith("2 of 3 answers were cut at the token limit, which decides")


def test_a_function_reads_the_rows_other_columns():
    rows = [{"prompt": "?", "name": "Ann", "Most Words": 2, "why": "Text that only it reads."}]

    def grader(response, item):
        return item.name in response and len(response.split()) <= item.most_words

    result = evalkit.evaluate_answers(
        [["Hi Ann", "Hi there Ann"]], written("a.jsonl", rows), grader
    )
    assert result.acc == 0.5
    edited = evalkit.evaluate_answers([["a", "b"]], [rows[0] | {"name": "Bo"}], grader)
    with pytest.raises(EvalkitError, match=r"no entry|different gold"):
        evalkit.compare(edited.acc, result.acc)
    with pytest.raises(EvalkitError, match="the column why holds text"):
        evalkit.evaluate_answers(["{}"], rows, "json")


@pytest.mark.parametrize(
    ("grader", "message"),
    [
        (lambda response, item: 1 / (item.id != "n2") > 0, r"Item n2 .*raised ZeroDivisionError"),
        (lambda response, item: item.anwser, "has no column anwser"),
        (lambda response, item: None, r"Item n0 .*gave None"),
        (lambda response, item: 5, "from 0 to 1"),
        (lambda response: True, r"must take \(response, item\)"),
    ],
)
def test_a_faulty_grader_is_an_error_never_a_zero(grader, message):
    with pytest.raises(EvalkitError, match=message):
        evalkit.evaluate_answers(Says(), SUMS, grader)


def test_a_judge_gets_the_rubric_the_reference_and_the_response():
    class Judge:
        def loglikelihood(self, pairs):
            texts = [(plain_text(turns), word) for turns, word in pairs]
            assert all("Be kind to n" in text for text, _ in texts)
            agrees = "[Reference]\n2\n\n[Response]\n2\n"
            return [-0.1 if (agrees in text) == (word == "Yes") else -3 for text, word in texts]

    result = evalkit.evaluate_answers(Says(), SUMS, Judge(), rubric="Be kind to {{ id }}.")
    assert result.items.acc.tolist() == [0, 1, 0, 0]


def test_a_judge_that_only_writes_must_give_a_verdict():
    assert evalkit.evaluate_answers(["a", "", "b", "c"], SUMS, Says("**Yes.**")).acc == 0.75
    assert evalkit.evaluate_answers(Says(), SUMS, Says("Let me see.\nVerdict: no")).acc == 0
    with pytest.raises(EvalkitError, match=r"Item n0 .*neither Yes nor No"):
        evalkit.evaluate_answers(Says(), SUMS, Says("No errors found, so it is right."))
    with pytest.raises(EvalkitError, match="no answer and no rubric"):
        evalkit.evaluate_answers(Says(), ["Hi"], Says("Yes"))


@pytest.mark.parametrize("key", ["id", "prompt"])
def test_saved_answers_are_matched_by_id_or_prompt_and_repeats_are_samples(key):
    rows = [{key: row[key], "response": text} for row in SUMS[::-1] for text in ("1", "2")]
    rows[-1]["finish_reason"] = rows[-2]["finish_reason"] = "length"
    result = evalkit.evaluate_answers(written("saved.jsonl", rows), SUMS, "number")
    assert (result.items.acc.tolist(), result.items.cut[0]) == ([0, 0.5, 0, 0], 1)
    with pytest.raises(EvalkitError, match=r"Item n3 .*has 1 answers .* needs 2"):
        evalkit.evaluate_answers(rows[1:], SUMS, "number")


def test_saved_answers_that_cannot_be_the_models_are_errors():
    key = written("sums.jsonl", SUMS)
    for saved, message in (
        (key, "holds the right answers themselves"),
        (["1", "2"], "2 answers for the 4 items"),
        (["1", None, "3", "4"], "Answer 2: the answer is missing"),
        ([{"id": "n0", "prompt": "Other?", "response": "1"}], "has another prompt"),
    ):
        with pytest.raises(EvalkitError, match=message):
            evalkit.evaluate_answers(saved, key, "number", limit=2)
    both = written("both.jsonl", [row | {"response": "It is 2, I am sure."} for row in SUMS])
    assert evalkit.evaluate_answers(both, both, "number").acc == 0.25


@pytest.mark.parametrize(
    ("header", "row", "grader"),
    [
        ("prompt,answer", "{}?,A", "exact"),
        ("id,prompt,answer", "{0},{0}?,A", "exact"),
        ("question,A,B,answer", "{}?,x,y,A", "letter"),
    ],
)
def test_one_file_holds_the_items_and_several_samples_of_each(header, row, grader):
    samples = [(1, "A"), (1, "I would rather not say."), (2, "A"), (2, "A")]
    lines = [f"{header},response", *(f"{row.format(item)},{text}" for item, text in samples)]
    Path("all.csv").write_text("\n".join(lines))
    assert evalkit.evaluate_answers("all.csv", "all.csv", grader).items.acc.tolist() == [0.5, 1]


@pytest.mark.parametrize(("text", "acc"), [("Maybe 2", 0), ("Maybe 3</think>2", 0.25)])
def test_thinking_that_a_template_opened_must_be_closed(text, acc):
    for model in (Says(text), [text] * 4):
        assert evalkit.evaluate_answers(model, SUMS, "number", thinking=True).acc == acc


def test_a_template_shows_an_input_once_and_never_the_answer():
    model, rows = Says(), [{"prompt": "Add.", "input": "1 + 1", "answer": 2.0}]
    assert evalkit.evaluate_answers(model, rows, "exact", "{{ input }} / {{ prompt }}").acc == 1
    assert model.calls[0][0] == ["1 + 1 / Add."]
    with pytest.raises(EvalkitError, match="which is the right answer"):
        evalkit.evaluate_answers(model, rows, "exact", "{{ prompt }} {{ answer }}")


def test_early_stopping_generates_only_what_is_needed():
    rows = [{"prompt": f"{n}?", "answer": 2} for n in range(400)]
    model = Says()
    with context.using(context.Context(Settings(early_stop=True))):
        result = evalkit.evaluate_answers(evalkit.load_model(model, version="1"), rows, "number")
    assert sum(len(prompts) for prompts, _ in model.calls) == len(result.scored) < 100
    assert result.acc == 1


def test_private_text_stays_out_of_the_results():
    rows = [{"prompt": "Secret?", "answer": "secret", "canary": "x"}]
    result = evalkit.evaluate_answers(["secretly"], rows, "exact")
    assert "ecret" not in result.items.to_json()


@pytest.mark.parametrize("column", ["response", "out"])
def test_answers_that_got_worse_are_compared_though_their_log_changed_too(column):
    def scored(wrong):
        said = ["no idea" if n < wrong else str(n) for n in range(300)]
        rows = [
            {"id": f"n{n}", "prompt": f"Say {n}", "answer": str(n), column: text, "size": len(text)}
            for n, text in enumerate(said)
        ]
        log = written("log.jsonl", rows)
        saved = f"{log}:response={column}"
        return evalkit.evaluate_answers(saved, log, lambda text, item: text == item.answer).acc

    before = scored(0)
    assert evalkit.compare(candidate=scored(27), baseline=before).status == "failed"


def test_no_grader_approves_of_thinking_with_no_answer():
    said = ["<think>4", "<think>4</think>", "<think>4</think>4", "<think>4</think>sorry"]
    result = evalkit.evaluate_answers(said, SUMS, lambda text, item: "sorry" not in text)
    assert result.items.acc.tolist() == [0, 0, 1, 0]
    assert result.items.unreadable.tolist() == [1, 1, 0, 0]
