import pytest

import evalkit
from evalkit import EvalkitError, Item
from evalkit.digest import digest

ITEM = Item(" Is {{ x }} = [a+b]? ", ["yes ", " no"], 1)
BODY = "\n---\nIs {{ x }} = [a+b]?\n---\nA. yes\nB. no\n---\n"
TYPE0 = (
    "The following are multiple choice questions (with answers) about knowledge and skills in "
    f"advanced master-level STEM courses.{BODY}Answer:"
)
FULL = [" A. yes", " B. no"]
EXPECTED = {
    "type0": (TYPE0, FULL),
    "type2": (
        "This is part of an assessment on graduate-level science, technology, engineering, and "
        "mathematics (STEM) concepts. Each question is multiple-choice and requires a single "
        f"correct answer.{BODY}For grading purposes, respond with: [LETTER]. [VERBATIM TEXT]\n"
        "Example: D. Planck constant\nYour Response:",
        FULL,
    ),
    "type5": (
        "This question assesses challenging STEM problems as found on graduate standardized "
        f"tests. Carefully evaluate the options and select the correct answer.{BODY}Your response "
        "should include the letter and the exact text of the correct choice.\n"
        "Example: B. Entropy increases.\nAnswer:",
        FULL,
    ),
    "type0_letter": (TYPE0, [" A", " B"]),
    "cloze": ("Question: Is {{ x }} = [a+b]?\nAnswer:", [" yes", " no"]),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_built_in_prompts(name):
    assert evalkit.load_prompt(name)(ITEM) == EXPECTED[name]


def test_a_template_saved_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "mine.jinja"
    path.write_bytes(
        b'\xef\xbb\xbf{% set score = "letter" %}\r\n{{ question }}\r\n{{ options }}\r\nPick:\r\n'
    )
    renderer = evalkit.load_prompt(path)
    assert renderer.name == "mine"
    assert renderer(ITEM) == ("Is {{ x }} = [a+b]?\nA. yes\nB. no\nPick:", [" A", " B"])


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("type00", "Did you mean 'type0'"),
        ("{{ question }} {{ options }} {{ answer }}", "'answer' is undefined"),
        ("{{ question.__class__.__mro__ }}", "unsafe"),
        ("{{ question }}{{ choices.pop() }}", "unsafe"),
        ("{{ question }} {% include '/etc/passwd' %}", "failed"),
        ("{{ options }}", "never shows {{ question }}"),
        ("{{ question }}", "scores letters but never shows"),
        ("{{ question", "Cannot read the template"),
    ],
)
def test_a_bad_template_is_an_error(prompt, message):
    with pytest.raises(EvalkitError, match=message):
        evalkit.load_prompt(prompt)


def test_few_shot_as_text_and_as_turns():
    examples = [Item("1+1?", ["2", "3"], 0)]
    item = Item("2+2?", ["4", "5"], 0)
    text = evalkit.load_prompt("cloze", shots=1)(item, examples).context
    assert text == "Question: 1+1?\nAnswer: 2\n\nQuestion: 2+2?\nAnswer:"
    turns = evalkit.load_prompt("cloze", shots=1, chat=True)(item, examples).context
    assert [tuple(turn.values()) for turn in turns] == [
        ("user", "Question: 1+1?\nAnswer:"),
        ("assistant", "2"),
        ("user", "Question: 2+2?\nAnswer:"),
    ]


def test_an_item_is_never_among_its_own_examples():
    rows = [Item(f"<{n % 5}>", ["x", "y"], 0, category=str(n % 2)) for n in range(10)]
    items = evalkit.load_benchmark(rows)
    texts = evalkit.load_prompt("cloze", shots=8).render_all(items, items.examples())
    assert [text.context.count(i.question) for i, text in zip(items, texts, strict=True)] == [
        1
    ] * 10
    with pytest.raises(EvalkitError, match="8 possible examples"):
        evalkit.load_prompt("cloze", shots=9)(items[0], items.examples())


def test_the_hash_behind_ids_samples_and_baselines_is_pinned():
    assert digest("evalkit", [1, {"b": 2, "a": "é"}]) == "d2773def7f59cf0a55ae834917327e4c"


def test_a_t_string_is_no_prompt(checkpoint):
    with pytest.raises(evalkit.EvalkitError, match="template's text, not Template"):
        evalkit.evaluate(checkpoint, "starter", t"{checkpoint}")
    with pytest.raises(evalkit.EvalkitError, match="template's text, not Template"):
        evalkit.evaluate_answers(checkpoint, "starter_sums", prompt=t"{checkpoint}")
