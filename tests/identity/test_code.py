"""Code that behaves otherwise has another fingerprint, and the same code has the same one."""

import importlib
import os
import subprocess
import sys
import threading
from functools import partial
from textwrap import dedent

import pytest

import evalkit
from evalkit import EvalkitError
from evalkit.identity.fingerprint import fingerprint, unverified

REFERENCES = {f"Say {n}": "xx" for n in range(20)}
HELPERS = "def size(text):\n    return len(text) * 1\n\ndef unused():\n    return 5\n"
PACKAGE = """
def __getattr__(name):
    if name != "size":
        raise AttributeError(name)
    from .sub import size
    return size
"""
JUDGES = {
    "a helper": "def helper(t): return len(t) * 1\ndef judge(p, r): return helper(r)",
    "a constant": "SCALE = {'x': [1]}\ndef judge(p, r): return SCALE['x']",
    "a default": "def judge(p, r, scale=1): return scale",
    "a closure": "def make(n):\n    return lambda p, r: n\njudge = make(1)",
    "a partial": "import functools\ndef f(n, p, r): return n\njudge = functools.partial(f, 1)",
    "a pattern": "import re\nP = re.compile('a{1}')\ndef judge(p, r): return bool(P.match(r))",
    "an array": "import numpy as np\nW = np.array([1])\ndef judge(p, r): return W[0]",
    "a set": "WORDS = {'a', 'b', 'c', '1'}\ndef judge(p, r): return r in WORDS",
    "a cached helper": """
        import functools
        @functools.cache
        def helper(text): return 1
        def judge(p, r): return helper(r)
    """,
    "a decorated function": """
        import functools
        def logged(f):
            @functools.wraps(f)
            def wrapper(*a): return f(*a)
            return wrapper
        @logged
        def judge(p, r): return 1
    """,
    "an object's state": """
        class Judge:
            def __init__(self, n): self.n = n
            def scale(self): return self.n
            def __call__(self, p, r): return self.scale()
        judge = Judge(1)
    """,
    "a base class": """
        class Base:
            def scale(self): return 1
        class Judge(Base):
            def scale(self): return super().scale()
            def score(self, p, r): return self.scale()
        judge = Judge().score
    """,
    "a dataclass": """
        import dataclasses
        @dataclasses.dataclass(slots=True)
        class Rubric:
            weight: float
        RUBRIC = Rubric(1)
        def judge(p, r): return RUBRIC.weight
    """,
    "an attribute by name": """
        class Judge:
            def check_a(self): return 1
            def __call__(self, p, r): return getattr(self, "check_" + p)()
        judge = Judge()
    """,
    "a setting beside a counter": """
        STATE = {"weight": 1, "calls": 0}
        def judge(p, r):
            STATE["calls"] -= -3
            return STATE["weight"]
    """,
    "a table that it adds to": "W = {'a': 1}\ndef judge(p, r): return W.setdefault(r, 0)",
    "a module's function": "import helpers\ndef judge(p, r): return helpers.size(r)",
    "an imported function": "from helpers import size\ndef judge(p, r): return size(r)",
    "a late import": "def judge(p, r):\n    from helpers import size\n    return size(r)",
    "one of two lambdas": "judge = [lambda p, r: 7, lambda p, r: 8, lambda p, r: 9][1]",
    "a module passed on": "import helpers\ndef judge(p, r): return getattr(helpers, p)(r)",
    "a package's late export": "import package\ndef judge(p, r): return package.size(r)",
    "a function's attribute": "def judge(p, r): return judge.scale\njudge.scale = 1",
    "a default in a slot": """
        import dataclasses
        @dataclasses.dataclass(slots=True)
        class Rubric:
            weight: float = 1
        def judge(p, r): return Rubric().weight
    """,
    "a default's factory": """
        import dataclasses
        @dataclasses.dataclass
        class Rubric:
            weights: list = dataclasses.field(default_factory=lambda: [1])
        def judge(p, r): return Rubric().weights[0]
    """,
    "an attrs default": """
        import attrs
        @attrs.define
        class Rubric:
            weight: float = 1
        def judge(p, r): return Rubric().weight
    """,
    "a nested pydantic limit": """
        import pydantic
        class Part(pydantic.BaseModel):
            size: int = pydantic.Field(ge=1)
        class Reply(pydantic.BaseModel):
            parts: list[Part]
        def judge(p, r): return bool(Reply.model_validate_json(r))
    """,
    "a named tuple": """
        import typing
        class Rubric(typing.NamedTuple):
            weight: float = 1
        def judge(p, r): return Rubric().weight
    """,
    "a generic class": """
        class Rubric[T]:
            def weight(self): return 1
        OfNumbers = Rubric[int]
        def judge(p, r): return OfNumbers().weight()
    """,
    "a dispatched case": """
        import functools
        @functools.singledispatch
        def size(value): return 0
        @size.register
        def _(value: str): return 1
        def judge(p, r): return size(r)
    """,
    "a placeholder": """
        from functools import Placeholder, partial
        def scaled(p, n, r): return n
        judge = partial(scaled, Placeholder, 1)
    """,
    "a t-string": "N = 1\nTEXT = t'{N}'\ndef judge(p, r): return TEXT.values[0]",
    "a type alias": "type T = list[1]\ndef judge(p, r): return T.__value__",
    "a class with a type that is never imported": """
        class Rubric:
            weight: Tensor = 1
        def judge(p, r): return Rubric().weight
    """,
}
if sys.version_info >= (3, 15):
    JUDGES |= {
        "a lazy module": "lazy import helpers\ndef judge(p, r): return helpers.size(r)",
        "a lazy function": "lazy from helpers import size\ndef judge(p, r): return size(r)",
        "a lazy submodule": "lazy import package.sub\ndef judge(p, r): return package.sub.size(r)",
        "a sentinel": "NONE = sentinel('1')\ndef judge(p, r): return r is NONE",
        "a frozen table": "W = frozendict(a=1)\ndef judge(p, r): return W['a']",
    }


def helper_files(helpers):
    return {"helpers.py": helpers, "package/__init__.py": PACKAGE, "package/sub.py": helpers}


@pytest.fixture
def judge_in(tmp_path, monkeypatch):
    (tmp_path / "package").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def judge_in(code, helpers=HELPERS):
        for file, text in (helper_files(helpers) | {"judging.py": dedent(code)}).items():
            (tmp_path / file).write_text(text)
            os.utime(tmp_path / file, ns=(0, next(times)))
        for name in ("judging", "helpers", "package", "package.sub"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("judging").judge

    times = iter(range(10**9, 10**12, 10**9))
    return judge_in


@pytest.mark.parametrize("code", JUDGES.values(), ids=JUDGES)
def test_an_edit_to_anything_it_reaches_changes_it_and_nothing_else_does(judge_in, code):
    first = fingerprint(judge_in(code))
    assert not unverified(first)
    moved = judge_in(f"# Moved down.\n\n{dedent(code)}", HELPERS.replace("5", "6"))
    # Code that passes a module on can reach all of it.
    assert (fingerprint(moved) == first) == ("getattr(helpers" not in code)
    assert fingerprint(judge_in(code.replace("1", "2"), HELPERS.replace("1", "2"))) != first


def test_it_is_the_same_in_every_process(tmp_path):
    (tmp_path / "package").mkdir()
    for file, text in helper_files(HELPERS).items():
        (tmp_path / file).write_text(text)
    for number, code in enumerate(JUDGES.values()):
        (tmp_path / f"judge{number}.py").write_text(dedent(code))
    script = (
        "from evalkit.identity.fingerprint import fingerprint\n"
        f"print([fingerprint(__import__(f'judge{{n}}').judge) for n in range({len(JUDGES)})])"
    )
    printed = [
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert printed[0] == printed[1]


def test_a_module_that_it_never_reaches_cannot_skip_the_test(judge_in):
    code = "def judge(p, r):\n    if not r:\n        import helpers\n    return 1"
    judge = judge_in(code, "import pytest\npytest.importorskip('not_installed')")
    try:
        assert not unverified(fingerprint(judge))
    except pytest.skip.Exception:
        pytest.fail("It was skipped.")


def test_what_it_writes_as_it_runs_is_left_out(judge_in):
    judge = judge_in("""
        memo, state = {}, {"calls": [], "sign": 1}
        def judge(p, r):
            state["calls"].append(r * state["sign"])
            memo[r] = len(r)
            return memo[r]
    """)
    before = fingerprint(judge)
    judge("a", "b")
    assert fingerprint(judge) == before
    judge.__globals__["state"]["sign"] = -1
    assert fingerprint(judge) != before


def signed(sign, prompt, response):
    return sign * len(response)


def duel(judge, **options):
    return evalkit.head_to_head(["x"] * 20, REFERENCES, evalkit.load_reward_model(judge, **options))


def test_opposite_judges_do_not_compare():
    with pytest.raises(EvalkitError, match="a different judge"):
        evalkit.compare(duel(partial(signed, -1)).win_rate, duel(partial(signed, 1)).win_rate)
    assert evalkit.compare(duel(partial(signed, 1)).win_rate, duel(partial(signed, 1)).win_rate)


def test_a_users_annotations_are_never_evaluated(judge_in):
    judge = judge_in("def judge(first: Unimported, second) -> Tensor: return 1.0")
    assert duel(judge).win_rate == 0.5
    own = judge_in("""
        class Own:
            def generate(self, prompts: Unimported, **settings): return prompts
        judge = Own()
    """)
    assert evalkit.evaluate_answers(own, ["a", "b"], grader=judge).acc == 1


def test_what_cannot_be_read_is_said_and_needs_a_version():
    def locked(lock, prompt, response):
        return len(response)

    one, other = (partial(locked, threading.Lock()) for _ in range(2))
    assert "its judge depends on a lock, which cannot be fingerprinted" in str(duel(one).notes)
    assert evalkit.compare(duel(one).win_rate, duel(one).win_rate)
    with pytest.raises(EvalkitError, match="state a version"):
        evalkit.compare(duel(one).win_rate, duel(other).win_rate)
    assert evalkit.compare(duel(one, version="1").win_rate, duel(other, version="1").win_rate)
    with pytest.raises(EvalkitError, match="a different judge"):
        evalkit.compare(duel(one, version="1").win_rate, duel(one, version="2").win_rate)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("open('words.txt').read()", "open"),
        ("os.environ['SIGN']", "environ"),
        ("open('log.txt', 'a').write(r)", ""),
    ],
)
def test_reading_a_file_or_the_environment_cannot_be_verified(judge_in, body, reason):
    found = unverified(fingerprint(judge_in(f"import os\ndef judge(p, r): return {body}")))
    assert found.rpartition(" ")[2] == reason
