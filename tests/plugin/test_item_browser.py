"""The cause of a failure can be read off report.html, in a real browser."""

import json
from pathlib import Path

import pytest

import evalkit
from evalkit.cli import main

HOSTILE = '</script><img src=x onerror="document.title=1"><!--'
EVALS = """
import os, evalkit

class Model:
    is_old = os.environ["SIDE"] == "old"

    def loglikelihood(self, pairs):
        right = lambda context: self.is_old or "moon" not in context
        return [-1.0 if ("good" in answer) == right(context) else -3.0 for context, answer in pairs]

    def generate(self, prompts, **settings):
        return ["It is 4." if self.is_old else f"{os.environ['TEXT']} 5" for _ in prompts]

def test_all(gate):
    model = evalkit.load_model(Model(), name=os.environ["SIDE"])
    scores = [evalkit.evaluate(model, name, "cloze").acc for name in ("exam.json", "gpqa_own.json")]
    sums = [{"prompt": f"Sum {n}?", "answer": "4"} for n in range(3)]
    gate(*scores, evalkit.evaluate_answers(model, sums, "number").acc)
"""


@pytest.fixture
def runs(pytester, monkeypatch):
    def rows(word):
        return [
            {
                "question": f"{word} {n} on the {place}. {'Long words. ' * 30}{HOSTILE}",
                "choices": [f"good {word}", f"bad {word}"],
                "answer": "A",
                "category": place,
            }
            for n, place in enumerate(["moon", "earth"] * 40)
        ]

    Path("exam.json").write_text(json.dumps(rows("question")))
    Path("gpqa_own.json").write_text(json.dumps(rows("classified")))
    pytester.makepyfile(test_it=EVALS)
    monkeypatch.setenv("TEXT", HOSTILE)
    monkeypatch.setenv("SIDE", "old")
    assert pytester.runpytest("--measure", "--report=old").ret == 0
    monkeypatch.setenv("SIDE", "new")

    def run(*options):
        return pytester.runpytest("--report=new", *options)

    return run


def opened(page):
    page.goto(Path("new/report.html").absolute().as_uri())
    return page.locator("article")


def test_lost_items_with_their_options_and_answers(page, runs):
    runs("--baseline=old")
    page.set_viewport_size({"width": 360, "height": 700})
    cards = opened(page)
    assert (page.input_value("[name=flag]"), page.inner_text("#count")) == ("lost", "83 found")
    assert cards.first.locator(".question").inner_text().endswith(f"words. {HOSTILE}")
    assert cards.first.locator("table").inner_text().split() == [
        *("Option", "Before", "Now", "good", "questiongold", "88.1%", "11.9%"),
        *("bad", "question", "11.9%", "88.1%"),
    ]
    assert cards.count() == 50
    assert "keeps scores and no answers" not in page.inner_text("body")
    page.click("#more")
    assert cards.last.locator(".panels .text").all_inner_texts() == [
        *("4", "4", "5", "It is 4.", f"{HOSTILE} 5"),
    ]
    moon = page.locator(".categories tbody tr").first.locator("td").all_inner_texts()
    assert (moon[0], moon[-3:]) == ("moon", ["100.00", "-100.00", "40/0"])
    assert page.evaluate("[...document.querySelectorAll('.wide')].every(t => t.scrollWidth < 360)")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_filters_and_search(page, runs):
    runs("--baseline=old")
    cards = opened(page)
    page.select_option("[name=flag]", "gained")
    assert cards.count() == 0
    page.select_option("[name=flag]", "")
    page.select_option("[name=benchmark]", "exam/cloze")
    page.select_option("[name=category]", "earth")
    assert cards.count() == 40
    page.fill("[name=search]", "QUESTION 17 on")
    assert cards.count() == 1


@pytest.mark.parametrize("options", [(), ("--early-stop",)])
def test_a_promoted_baseline_gives_the_golds_probability(page, runs, options):
    assert main(["promote", "old", "--to=prod.json"]) == 0
    runs("--baseline=prod.json", *options)
    cells = opened(page).first.locator("td").all_inner_texts()
    assert "keeps scores and no answers" in page.inner_text("body")
    assert cells == ["good questiongold", "88.1%", "11.9%", "bad question", "", "88.1%"]


def test_every_format_leads_with_the_reason_and_hides_private_text(runs):
    lines = runs("--baseline=old").outlines
    start = next(at for at, line in enumerate(lines) if "= evalkit =" in line)
    markdown = Path("new/report.md").read_text()
    assert lines[start + 1].startswith("exam/cloze acc dropped 50.00 points")
    assert markdown.split("\n")[2].startswith("**Did not pass:** exam/cloze acc dropped")
    for text in ("\n".join(lines[start:]), markdown):
        assert 'picked "bad question", gold "good question"' in text
    assert not any("classified" in file.read_text() for file in Path("new").iterdir())
    items = evalkit.load_results("new").items
    assert items.choices[0] == ["good question", "bad question"]
    assert items["before:response"].iloc[-1] == "It is 4."


def test_an_error_is_a_reason_too(project, evals):
    evals("--report=out", "--benchmarks=missing.csv")
    assert "There is no file missing.csv" in Path("out/report.md").read_text().split("\n")[2]


def test_a_task_of_ones_own_shows_its_columns_whatever_their_names(page, pytester, checkpoint):
    pytester.makepyfile("""
        import evalkit
        class Own(evalkit.Task):
            def items(self): return ["Why?"]
            def requests(self, item): return [evalkit.Generate(item, 2)]
            def grade(self, item, answers):
                return {"acc": 0, "cut": "deep", "loglikelihoods": "none", "choices": 7}
        def test_own(model): evalkit.run_task(model, Own())
    """)
    assert pytester.runpytest(f"--model={checkpoint}", "--report=new").ret == 0
    assert opened(page).locator(".panels .text").all_inner_texts()[-3:] == ["deep", "none", "7"]
