"""The evals behind the results and the baseline in this folder, as release 0.2.0 wrote them."""

import evalkit


class Model:
    def loglikelihood(self, pairs):
        return [-float(len(answer)) for _, answer in pairs]

    def generate(self, prompts, **settings):
        return ["The answer is 4."] * len(prompts)


def test_choices(gate):
    items = [evalkit.Item(f"Why {n}?", ["no", "never"], int(n > 8)) for n in range(12)]
    gate(evalkit.evaluate(Model(), items, "cloze").acc, floor=0.1)


def test_answers(gate):
    sums = [{"prompt": f"Sum {n}?", "answer": 4 + n % 3} for n in range(12)]
    gate(evalkit.evaluate_answers(Model(), sums, "number", samples=2).acc, floor=0.1)


def test_ratio(gate):
    cost = evalkit.record(
        "cost", range(12), ids=range(12), higher_is_better=False, bounds=None, per=[2] * 12
    )
    gate(cost, ceiling=9)
