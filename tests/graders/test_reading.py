"""What each built-in grader makes of an answer: 1 is right, 0 wrong and None unreadable."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit
from evalkit import EvalkitError
from evalkit.graders import maths

QUESTION = {"question": "Which?", "choices": [*(f"thing {n}" for n in range(9)), "E. coli"]}


def mark(grader, gold, response, row=None, **options):
    row = (row or {"prompt": "?"}) | {"answer": gold}
    item = evalkit.evaluate_answers([response], [row], grader, **options).items.iloc[0]
    return None if item.unreadable else item.acc


@pytest.mark.parametrize(
    ("gold", "response", "expected"),
    [
        ("29", "It costs $29.00.", 1),
        ("80,000", "He makes 80000 dollars, in all, then", 1),
        ("70000", r"$\boxed{\$70{,}000}$", 1),
        ("-3", "It falls to \u22123.", 1),
        ("-3", "He owes -$3", 1),
        ("5", "That is 10-5", 1),
        ("2/3", r"\boxed{\dfrac{4}{6}}", 1),
        ("-0.5", r"\boxed{-\frac{1}{2}}", 1),
        ("2/3", "about 0.666667", 1),
        ("2/3", "about 0.67", 0),
        ("1.5", "The answer is 1 1/2 hours.", 1),
        ("1000000", "1000001", 0),
        ("0.0000001", "0", 0),
        ("18", "The answer is 18.\n\nCheck: 18 + 2 = 20", 1),
        ("18", "The answer is 18 (from 9 * 2 = 18 and 3 = 3).", 1),
        ("18", "The answer is 9 * 2 = 18 dollars in 7 days.", 1),
        ("18", "**Final Answer:**\nAfter 3 days she has **18** eggs in 2 boxes.", 1),
        ("18", "#### 18\n\nQuestion: what is 3?", 1),
        ("18", "#### 1. Add them up\nThat makes 18", 1),
        ("18", r"\boxed{12}. No, \boxed{18 \text{ m}^2}, in 2 steps", 1),
        ("18", "Steps: 3 * 6\n#### 18", 1),
        ("Steps: 3 * 6\n#### 18", "18", 1),
        (["17", 18], "18", 1),
        ("18", "**Answer:** Janet makes $18 from selling 9 eggs.", 1),
        ("18", "**Answer:** Janet makes 18 dollars in 1 day.", 1),
        ("18", "**Answer: 18**\n\nSo the answer is correct, since 18 / 2 = 9.", 1),
        ("18", "Answer: She has 9 eggs left.\nShe makes 9*2 = $18.", 1),
        ("18", "Answer: 16 - 7 = 9 eggs. She makes 9 * 2 = 18 dollars.", 1),
        ("18", '{"answer": 18, "confidence": 0.9}', 1),
        ("2.5", "The answer is 2½ hours", 1),
        ("1500000", "The answer is $1.5 million", 1),
        ("-10", "The answer is negative 10", 1),
        ("70000", "It is 70 000.", 1),
        ("70000", "It is $70k.", 1),
        ("100000", "Rs 1,00,000", 1),
        ("18", "Answer: Ann has 18 and Bo has 9.", None),
        ("5", "The answer is 5-7", None),
        ("3", "The answer is 3:45", None),
        ("2", r"$\boxed{1}$ or $\boxed{2}$", None),
        ("18", "The answer is 18 or 19.", None),
        ("2", r"\boxed{2\sqrt{3}}", None),
        ("2", r"\boxed{2, 3}", None),
        ("0", "1/0", None),
        ("18", "I cannot say, sorry.", None),
        ("18", "<think>It is 18.", None),
        ("18", "<think>It is 18.</think>No idea.", None),
    ],
)
def test_number(gold, response, expected):
    assert mark("number", gold, response) == expected


@pytest.mark.parametrize(
    ("gold", "response", "expected"),
    [
        (r"\frac{1}{2}", r"\boxed{3} is wrong, so \boxed{0.5}", 1),
        (r"2\sqrt{2}", r"So the answer is $\sqrt{8}$. I hope it is 3.", 1),
        (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3, \pi/2)}", 1),
        (r"\{1, 2\}", r"\boxed{\{2, 1\}}", 1),
        ("$x^2 - 1$", "(x-1)(x+1)", 1),
        ("073", r"\boxed{73}", 1),
        (r"\text{4:30 p.m.}", r"\boxed{4:30 \text{ p.m.}}", 1),
        ("1, 2", r"$x = \boxed{2}$ and $\boxed{1}$", 1),
        (r"2\sqrt{3}", r"\boxed{2√3}", 1),
        ("x^2", r"\boxed{x²}", 1),
        ("10", "**Final Answer:** For $n=3$, the value is $10$.", 1),
        (r"15\mbox{ cm}^2", r"\boxed{15}", 1),
        ("5", r"\boxed{5 \text{ square units}}", 1),
        ("5", "The answer is 5 apples.", 1),
        (r"90^\circ", r"\boxed{90}", 1),
        (r"\text{east}", r"\boxed{East}", 1),
        ("east", r"\boxed{seat}", 0),
        ("52_8", r"\boxed{52_{10}}", 0),
        ("2", r"\boxed{2t}", 0),
        ("0.0000001", r"\boxed{0.0000002}", 0),
        (r"\frac{1}{2004!}", r"\boxed{\frac{1}{2006!}}", 0),
        ("2", r"\boxed{1} or \boxed{2}", 0),
        ("(1, 2)", r"\boxed{(2, 1)}", 0),
        ("2", "The answer is $2$ or $3$.", 0),
        ("2", r"\boxed{2 + ", 0),
        ("2", "First we take 3.\nThen we try 2", None),
    ],
)
def test_math(gold, response, expected):
    assert mark("math", gold, response) == expected


def test_math_has_a_deadline_on_any_thread_and_goes_on(monkeypatch):
    rows = [{"prompt": str(n), "answer": "x + 1"} for n in range(2)]
    monkeypatch.setattr(maths, "DEADLINE_SECONDS", 3)
    responses = [r"\boxed{(9^{9^{9^{9}}})!}", r"\boxed{1 + x}"]
    with ThreadPoolExecutor() as pool:
        result = pool.submit(evalkit.evaluate_answers, responses, rows, "math").result()
    assert result.items.acc.tolist() == [0, 1]
    assert "1 of 2 answers took too long to compare, and count as wrong" in result.notes


@pytest.mark.parametrize(
    ("gold", "response", "expected"),
    [
        ("I", "I cannot answer", None),
        ("I", "The answer is I think unknown.", None),
        ("A", "A good question.", None),
        ("A", "The answer is a matter of taste.", None),
        ("A", "The answer is A or B.", None),
        ("A", "The answer is (A) and (C).", None),
        ("A", "The answer is not A.", None),
        ("A", "A. is too small\nB. is too large", None),
        ("A", "The answer is (K).", None),
        ("B", "B cells make them.", None),
        ("A", "A: I think it is the second", None),
        ("B", "The answer is B. If it were Italy, the answer would be C.", 1),
        ("B", "The answer is B.\n\nAnother common wrong answer is C.", 1),
        ("B", '{"answer": "B"}', 1),
        ("I", "The answer is I.", 1),
        ("A", "The answer is A because it is.", 1),
        ("C", "The answer is (B). No: the answer is **C**, thing 2.", 1),
        ("C", "Answer:\n\n(c)", 1),
        ("C", r"$\boxed{\text{C}}$", 1),
        ("C", "So option C is correct.", 1),
        ("C", "C. thing 2", 1),
        ("C", "Let me think.\n\nC", 1),
        ("C", "c", 1),
        ("C", "The answer is Thing 2.", 1),
        ("J", "The answer is E. coli.", 1),
        ("C", "The answer is (D).", 0),
    ],
)
def test_letter(gold, response, expected):
    assert mark("letter", gold, response, QUESTION) == expected


def test_letters_are_among_the_options_that_a_prompt_lists():
    row = {"prompt": "Which?\nA) x\nB) y"}
    assert [mark("letter", "b", text, row) for text in ("Answer: B", "Answer: C")] == [1, None]


def test_exact_is_exact_and_counts_near_misses():
    rows = [{"prompt": str(n), "answer": "Café"} for n in range(4)]
    result = evalkit.evaluate_answers([" Cafe\u0301\n", "café.", "Tea", ""], rows, "exact")
    assert result.items.acc.tolist() == [1, 0, 0, 0]
    assert any(note.startswith("1 of 4 answers differ from the right") for note in result.notes)


AGE = {"type": "object", "required": ["age"], "properties": {"age": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("gold", "schema", "response", "expected"),
    [
        ({"a": 1, "b": [True]}, None, 'Here:\n```json\n{"b": [true], "a": 1.0}\n```', 1),
        ({"a": 1}, None, '{"a": true}', 0),
        ({"a": 1}, None, '{"a": "1"}', 0),
        ('{"age": 3}', AGE, '{"age": 4}', 0),
        (None, AGE, '{"age": 4}', 1),
        (None, AGE, '{"age": "4"}', 0),
        (None, None, "[]", 1),
        (None, None, "4", 0),
        (None, None, '{"a": NaN}', None),
        (None, None, "{'a': 1}", None),
    ],
)
def test_json(gold, schema, response, expected):
    assert mark("json", gold, response, schema=schema) == expected


@pytest.mark.parametrize(
    ("grader", "gold", "options", "message"),
    [
        ("number", "3,5", {}, "is not one number"),
        ("number", None, {}, "has no answer, which the number grader needs"),
        ("letter", "Paris", {}, "is not the letter"),
        ("json", "{", {}, "is not valid JSON"),
        ("json", {"age": "3"}, {"schema": AGE}, "does not fit the schema"),
        ("json", None, {"schema": {"age": "integer"}}, "asks for nothing"),
        ("json", None, {"schema": {"type": "int"}}, "not valid"),
        ("json", None, {"schema": {"$ref": "other.json"}}, "which it does not hold"),
        ("exact", "x", {"schema": AGE}, "schema= is for"),
        ("numbr", "3", {}, "Did you mean 'number'"),
        (None, "3", {}, "Say how to grade"),
    ],
)
def test_what_could_never_be_right_is_an_error(grader, gold, options, message):
    with pytest.raises(EvalkitError, match=message):
        mark(grader, gold, "3", **options)


def test_json_does_not_overlook_a_right_answer():
    with pytest.raises(EvalkitError, match=":answer=expectedjson"):
        evalkit.evaluate_answers(["{}"], [{"prompt": "?", "expected_json": '{"a": 1}'}], "json")
    rows = [{"prompt": "1", "answer": "{}"}, {"prompt": "2", "answer": ""}]
    with pytest.raises(EvalkitError, match="has no answer, and other items have one"):
        evalkit.evaluate_answers(["{}"] * 2, rows, "json")
    assert "only their form" in evalkit.evaluate_answers(["{}"], ["?"], "json").notes[0]


PIECES = [*"019.,-/e$ \n{}()AI", r"\boxed{", r"\frac{", "answer is ", "#### ", " or ", "="]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gets_a_mark_and_any_number_matches_itself(text):
    assert mark("number", "1", text) in (0, 1, None)
    assert mark("letter", "A", text, QUESTION) in (0, 1, None)
    with suppress(EvalkitError):
        assert "{" in text or "}" in text or mark("number", text, f"\\boxed{{{text}}}") != 0
