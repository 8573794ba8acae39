"""Every part of a question reaches the model once, and in its place."""

import json

import pytest

import evalkit
from evalkit import EvalkitError

STORY = "The kettle was left on the stove."
ROW = {"question": "Why?", "choices": ["x", "y"], "answer": "B"}


def only(row, **settings):
    (item,) = evalkit.load_benchmark([row], **settings)
    return item


def shown(item):
    return json.dumps(item.content)


def test_a_premise_is_part_of_the_item():
    row = {"premise": STORY, "question": "cause", "choice1": "x", "choice2": "y", "label": 0}
    assert shown(only(row)).count(STORY) == 1


@pytest.mark.parametrize("prose", [STORY, "水壶被留在了炉子上", [STORY], {"text": STORY}])
def test_prose_in_an_unknown_column_is_never_dropped_unseen(prose):
    with pytest.raises(
        EvalkitError, match=r"row 1: the column setup .*passage=setup.*ignore=setup"
    ):
        only(ROW | {"setup": prose})
    assert only(ROW | {"setup": prose}, ignore="setup").content == only(ROW).content


def test_several_columns_join_as_paragraphs():
    item = only(ROW | {"setup": STORY, "hint": "It was lit."}, passage="setup+hint")
    assert item.question.startswith(f"{STORY}\n\nIt was lit.")


@pytest.mark.parametrize("column", ["context", "setup"])
def test_text_that_the_question_repeats_is_read_once(column):
    assert shown(only(ROW | {"question": f"{STORY} Why?", column: STORY})).count(STORY) == 1


def test_an_explanation_is_left_out_with_a_note():
    items = evalkit.load_benchmark([ROW | {"explanation": STORY}])
    assert STORY not in shown(items[0])
    assert items.notes == ["the model is not shown the text in explanation"]


@pytest.mark.parametrize("form", ["{}) ", "({}) ", "{}. ", "{}: ", "{}、"])
@pytest.mark.parametrize("answer", ["B", "blue", "{}blue"])
def test_options_lose_their_own_letters(form, answer):
    choices = [form.format("A") + "red", form.format("B") + "blue"]
    item = only(ROW | {"choices": choices, "answer": answer.format(form.format("B"))})
    assert (item.choices, item.answer) == (["red", "blue"], 1)


def test_letters_out_of_order_still_name_their_options():
    item = only(ROW | {"choices": ["B) blue", "A) red"]})
    assert item.choices[item.answer] == "blue"


@pytest.mark.parametrize("choices", [["1.5", "2.5"], ["1:2", "2:1"], ["A. Smith", "C. Jones"]])
def test_text_that_only_looks_lettered_is_kept(choices):
    assert only(ROW | {"choices": choices}).choices == choices


@pytest.mark.parametrize(
    "options",
    [
        {"correct_answer": "yes", "distractor1": "p", "distractor2": "q", "distractor3": "r"},
        {"Correct Answer": "yes"} | {f"Incorrect Answer {n}": c for n, c in enumerate("pqr", 1)},
        {"correct_answer": "yes", "incorrect_answers": ["p", "q", "r"]},
        {"mc1_targets": {"choices": ["yes", "p", "q", "r"], "labels": [1, 0, 0, 0]}},
        {"target_scores": {"yes": 1, "p": 0, "q": 0, "r": 0}},
    ],
)
def test_a_right_answer_that_comes_first_is_moved_about(options):
    items = evalkit.load_benchmark([{"question": f"Q{n}?"} | options for n in range(40)])
    assert {item.choices[item.answer] for item in items} == {"yes"}
    assert {tuple(sorted(item.choices)) for item in items} == {("p", "q", "r", "yes")}
    assert {item.answer for item in items} == {0, 1, 2, 3}


@pytest.mark.parametrize("first", ["biology", "q17", "Question 3"])
def test_a_headerless_file_is_not_shifted_by_a_leading_column(load, first):
    rows = "".join(f"{first},Which organ is number {n}?,heart,lung,liver,B\n" for n in range(5))
    with pytest.raises(EvalkitError, match="Add a header row"):
        load("a.csv", rows)


@pytest.mark.parametrize("header", ["A,B,Cc,D", "option_a,option_b,option_c,opton_d", "A,B,,D"])
def test_a_mistyped_header_drops_no_option(load, header):
    with pytest.raises(EvalkitError, match="unclear which of"):
        load("a.csv", f"question,{header},answer\nWhy?,w,x,y,z,A\n")


@pytest.mark.parametrize("wanted", ["C", "C#", "C++"])
def test_a_category_selects_itself_alone(load, wanted):
    rows = "".join(f"{own}?,x,y,A,{own}\n" for own in ("C", "C#", "C++"))
    items = load("a.csv", f"question,A,B,answer,category\n{rows}", f":{wanted}")
    assert [question for question, *_ in items] == [f"{wanted}?"]


@pytest.mark.parametrize("part", [{"table": [["Al", "30"]]}, {"image": "1.png"}, {"eq": "2x=4"}])
def test_a_part_that_is_not_prose_is_not_dropped_either(part):
    with pytest.raises(EvalkitError, match="would not be shown"):
        only(ROW | part)


def test_text_beside_or_above_the_rows(load, tmp_path):
    ((question, *_),) = load("a.json", json.dumps({"passage": STORY, "questions": [ROW]}))
    assert question.startswith(STORY)
    load("a.csv", f"{STORY}\nquestion,A,B,answer\nWhy?,x,y,A\n")
    assert "not shown" in evalkit.load_benchmark(tmp_path / "a.csv").notes[0]


@pytest.mark.parametrize("given", [["B", "A", "no idea"], ["1", "2", "1"]])
def test_a_rival_answer_column_counts_though_it_is_not_all_readable(given):
    rows = [
        {"question": f"{n}?", "choices": ["x", "y", "z"], "answer": "B", "correct_answer": own}
        for n, own in enumerate(given)
    ]
    with pytest.raises(EvalkitError, match="answer=correctanswer"):
        evalkit.load_benchmark(rows)


def test_two_answer_columns_must_agree():
    assert only(ROW | {"answer_index": 1, "label": "hard"}).answer == 1
    with pytest.raises(EvalkitError, match="answer=correctanswer"):
        only(ROW | {"correct_answer": "A"})
    assert only(ROW | {"correct_answer": "A"}, answer="correct_answer").answer == 0
