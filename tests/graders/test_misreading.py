"""Answers that look like the right one and are not, each beside its like that is right."""

import pytest

from evalkit import EvalkitError
from tests.graders.test_reading import mark

FOUR = {"question": "Which?", "choices": ["red", "green", "blue", "grey"]}
STEPS = "1. She has 16 eggs.\n2. She sells 9 for $18."


@pytest.mark.parametrize(
    ("gold", "response"),
    [
        ("18", f"Answer:\n{STEPS}"),
        ("18", f"Answer: {STEPS}"),
        ("18", f"Here is the answer:\n\n{STEPS}"),
        ("18", f"Answer:\nIn steps:\n{STEPS}"),
        ("18", f"{STEPS}\n3. That is all."),
        ("18", "Answer: 1. She has 16 eggs. 2. She makes $18."),
        ("18", "Answer:\n1) 16 eggs are laid.\n\n2) 9 are left.\n\nShe makes $18."),
        ("18", "Answer:\n**Step 1:** She has 16 eggs.\n\n**Step 2:** She makes $18."),
        ("18", "Answer:\n* 16 eggs are laid\n* 18 dollars are made"),
        ("18", "Answer:\n- 18 dollars"),
        ("18", "Answer:\n18. She sells 9."),
        ("1", f"The answer is 1. Here is why:\n{STEPS}"),
        ("1", "Answer: 1. She had 3."),
        ("1500000", r"\boxed{1.5 \text{ million}}"),
        ("1500000", r"\boxed{\$1.5\,\text{Million}}"),
        ("1500000", "The answer is **1.5** million"),
        ("1500000", "Answer: In 3 years it is **1.5** million"),
        ("500", "5 hundred"),
        ("500000", "The answer is 5 hundred thousand."),
        ("-5", r"\boxed{- 5}"),
        ("-5", r"The answer is $x = - 5$."),
        ("0.5", r"\boxed{\frac12}"),
        ("-0.75", r"\boxed{- \dfrac 3{4}}"),
        ("18", "The answer is 18, not 20."),
        ("18", "The answer is 18!"),
        ("18", "The answer is 18 (9 * 2)."),
        ("18", "The answer is *18* a day."),
        ("18", r"\boxed{18m}"),
        ("18", r"\boxed{18\text{K}}"),
        ("18", r"\boxed{x = 18}"),
        ("18", "So 9*2 = <<9*2=18>>18"),
        ("18", "It is <b>18</b>"),
        ("18", "9 * 2 -> 18"),
        ("18", "The answer is 18. The answer is in dollars."),
        ("18", "Answer: Let us see.\n\nShe makes 18."),
        ("18", r"\boxed{17}. Wait, no. The answer is 18."),
        ("18", "That makes 17. Wait, no, 18."),
    ],
)
def test_number_reads(gold, response):
    assert mark("number", gold, response) == 1


@pytest.mark.parametrize(
    "response",
    [
        *("The answer is 3,5", "The answer is 3, 5", "The answer is 3 and 5."),
        *("The answer is not 18.", "The answer isn't 18", "It isn't **18**."),
        *("I don't think the answer is 18.", "The answer is more than 18."),
        *(r"\boxed{x > 18}", r"\boxed{x>=18}", r"\boxed{18 < x}", r"\boxed{x \neq 18}"),
        *(r"\boxed{2x}", r"\boxed{2xy}", r"\boxed{x + 2}", r"\boxed{x/2}", r"\boxed{5!}"),
        *("The answer is 2x.", "The answer is 9 + 9", "The answer is 5 squared."),
        "The answer is - 5",
        "The answer is 18. Wait, no.",
        "The answer is 18. Wait, no. Final answer: I cannot tell.",
        "The answer is 18.\nFinal answer: a mystery.",
        "\\boxed{18}\nFinal answer: I cannot tell whether it is 18.",
    ],
)
def test_number_cannot_read(response):
    assert mark("number", "18", response) is None


@pytest.mark.parametrize("grader", ["number", "math"])
def test_a_scale_that_the_question_asks_in_is_a_unit(grader):
    row = {"prompt": "How much, in millions?"}
    assert mark(grader, "5", r"\boxed{5 \text{ million}}", row) == 1


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Option B is incorrect.", None),
        ("Option B describes grass.", None),
        ("(B) is not the answer.", None),
        ("B. Incorrect", None),
        ("Answer: B is wrong", None),
        ("The incorrect option is B.", None),
        ("I don't think option B is correct.", None),
        ("The answer is B. Wait, no.", None),
        ("The answer is B. Wait, no.\nFinal answer: none of these.", None),
        ("The answer is B.\nWait, no. The answer is A or C.", None),
        ("The answer is B.\nThe answer is A or C.", None),
        ("The answer is B. On reflection the answer is not B.", None),
        ("Answer: B\nAnswer: E", None),
        ("Option B is correct.\nFinal answer: purple", None),
        ("\\boxed{B}\nFinal answer: none of these.", None),
        ("\\boxed{B}\nWait, no. The answer is C.", 0),
        ("Option B", 1),
        ("Option B is the answer.", 1),
        ("Answer: B is correct", 1),
        ("The answer is B. The answer is not A, which is red.", 1),
        ("The answer is B. This answer is based on the colour of grass.", 1),
        ("The answer is B.\nA is red. That is wrong.", 1),
        ("Answer: Let us see.\nOption B is correct.", 1),
    ],
)
def test_letter(response, expected):
    assert mark("letter", "B", response, FOUR) == expected


def test_an_option_can_sound_like_a_rejection():
    row = {"question": "Which?", "choices": ["Not wrong", "Wrong", "None of these"]}
    assert mark("letter", "B", "The answer is (B) Wrong", row) == 1
    assert mark("letter", "C", "The answer is B.\nFinal answer: none of these.", row) == 1


@pytest.mark.parametrize(
    ("gold", "answer", "expected"),
    [
        (0.00001, "0.00001", 1),
        (0.00001, "10^{-5}", 1),
        (0.00001, "0.00002", 0),
        (2.5e-7, r"2.5 \times 10^{-7}", 1),
        ("0.002", "2e-3", 1),
        ("-2e-3", "-0.002", 1),
        ("(1e-5, 2)", "(0.00001, 2)", 1),
        ("1e-5", "e-5", 0),
        ("2e-1", "2e - 1", 1),
        ("e^2+2e-1", "2e + e^2 - 1", 1),
        (r"4:30\text{ p.m.}", r"4:30\text{ a.m.}", 0),
        (r"\text{4:30 p.m.}", "4:30 AM", 0),
        (r"\text{4:30 p.m.}", "4:30 PM", 1),
        (r"4:30\text{ p.m.}", r"2:15\text{ p.m.}", 0),
        (r"5.4 \text{ cents}", r"5.4 \text{ dollars}", 0),
        (r"5.4 \text{ cents}", r"\$5.4", 0),
        (r"5.4 \text{ cents}", "5.4", 1),
        (r"15\mbox{ cm}^2", r"15 \text{ square centimetres}", 1),
        (r"15\mbox{ cm}^2", r"15 \text{ cm}^3", 0),
        (r"864 \mbox{ inches}^2", r"864 \text{ sq. in.}", 1),
        (r"90^\circ", r"90 \text{ degrees}", 1),
        (r"90^\circ", r"90 \text{ radians}", 0),
        ("5", r"5 \text{ million}", 0),
        ("5", r"5 \text{ or more}", 0),
        ("5", r"5 \text{ squared}", 0),
        ("5000000", r"5 \text{ million}", 1),
        ("1500000", r"1.5 \text{ million dollars}", 1),
        ("500000", "5 hundred thousand", 1),
        ("500000", r"5 \text{ hundred thousand}", 1),
        ("5", r"5 \text{ m}^2", 1),
        (r"5 \text{ cm}", r"5 \text{ m}", 0),
        ("2R+r", "2r+R", 0),
        ("3R", "2r+R", 0),
        ("2R+r", "r+2R", 1),
        (r"\text{Yes}", "yes", 1),
        (r"\text{(C)}", "C", 1),
        (r"\text{(E)}", "E", 1),
    ],
)
def test_math_compares(gold, answer, expected):
    assert mark("math", gold, rf"\boxed{{{answer}}}") == expected


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("The answer is not $1$.", None),
        ("The answer is $1$, not $2$.", 1),
        ("The answer is $1$ million.", 0),
        (f"Answer:\n{STEPS}", None),
        (r"\boxed{1}. Wait, no.", None),
    ],
)
def test_math_reads(response, expected):
    assert mark("math", "1", response) == expected


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "object", "require": ["a"]}, "'require' is unknown.*Did you mean 'required'"),
        ({"properties": {"a": {"anyOf": [{"minimun": 1}]}}}, "Did you mean 'minimum'"),
        ({"type": "object", "$defs": {"a": {"tpye": "string"}}}, "Did you mean 'type'"),
        ({"type": "object", "dependencies": {"b": ["a"]}}, "unknown in draft2020-12"),
    ],
)
def test_a_keyword_that_would_check_nothing_is_an_error(schema, message):
    with pytest.raises(EvalkitError, match=message):
        mark("json", None, '{"b": 2}', schema=schema)
    with pytest.raises(EvalkitError, match=message):
        mark("json", None, '{"b": 2}', {"prompt": "?", "schema": schema})


@pytest.mark.parametrize("draft", [None, "04", "07"])
def test_names_values_and_notes_are_not_keywords(draft):
    schema = {
        "title": "A thing",
        "x-owner": "us",
        "properties": {"require": {"$ref": "#/parts/one"}, "b": {"default": {"any": 1}}},
        "parts": {"one": {"enum": [{"any": 1}]}},
        "additionalProperties": False,
    }
    if draft:
        schema["$schema"] = f"http://json-schema.org/draft-{draft}/schema#"
    responses = ['{"require": {"any": 1}}', '{"require": 1}']
    assert [mark("json", None, own, schema=schema) for own in responses] == [1, 0]
