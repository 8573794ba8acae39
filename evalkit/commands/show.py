"""`show`: an item as the model gets it."""

import json
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from evalkit.conversation import Prompt
from evalkit.errors import EvalkitError
from evalkit.settings import Settings
from evalkit.text import printable

if TYPE_CHECKING:
    from evalkit.data.dataset import Dataset, Record


def register(commands: Any) -> None:
    show = commands.add_parser("show", help="print an item as the model gets it, with no model")
    show.add_argument("benchmark", help="a name, a file or a Hub id")
    show.add_argument("--item", default="1", help="an id, or a number from 1 (default: 1)")
    show.add_argument("--prompt", help="a name or a Jinja file (default: type0, or its own)")
    show.add_argument("--shots", type=int, help="solved examples before it")
    show.add_argument("--chat", action="store_true", help="show the turns that a chat model gets")
    show.add_argument("--system", help="a system prompt")
    show.add_argument("--data-dir", help="read Hub data sets from DIR/<org>/<name>")
    show.set_defaults(run=_show)


def _show(arguments: Namespace) -> None:
    from evalkit.data.problem import REASONING
    from evalkit.data.problems import is_generated
    from evalkit.plugin.ini import configured

    options, shots = configured()
    for name in ("chat", "system", "data_dir"):
        setattr(arguments, name, getattr(arguments, name) or getattr(options, name))
    arguments.shots = shots if arguments.shots is None else arguments.shots
    if not (arguments.prompt or is_generated(arguments.benchmark)):
        arguments.prompt = next(iter(options.prompts), None)
    is_written = is_generated(arguments.benchmark) or arguments.prompt == REASONING.name
    (_show_problem if is_written else _show_question)(arguments)


def _show_question(arguments: Namespace) -> None:
    from evalkit.data.benchmarks import read_benchmark
    from evalkit.prompts import open_prompt

    settings = Settings(data_dir=arguments.data_dir, system=arguments.system)
    renderer = open_prompt(arguments.prompt or "type0", settings, arguments.shots, arguments.chat)
    items = read_benchmark(arguments.benchmark, settings)
    item = _picked(items, arguments.item)
    context, continuations = renderer(item, items.examples() if renderer.shots else [])
    _print(context)
    print(f"\nContinuations scored for item {printable(item.id)}:")
    for index, continuation in enumerate(continuations):
        print(f"  {continuation!r}  <- gold" if index == item.answer else f"  {continuation!r}")


def _show_problem(arguments: Namespace) -> None:
    from evalkit.data.problems import read_problems
    from evalkit.prompts.wording import WORDINGS, RowTemplate, Wording

    settings = Settings(data_dir=arguments.data_dir)
    is_own = arguments.prompt not in (None, *WORDINGS)
    template = RowTemplate.open(arguments.prompt, settings.project) if is_own else None
    shown = template.variables if template else ()
    problems = read_problems(arguments.benchmark, settings, shown=shown, graded=None)
    problem = _picked(problems, arguments.item)
    shots = problem.style.shots_for(arguments.chat, arguments.shots)
    wording = Wording(template, arguments.chat, shots, arguments.system)
    _print(wording.prompt(problem, problems.examples() if shots else []))
    print(f"\nThe right answer to item {printable(problem.id)}: {problem.answer!r}")


def _picked[R: Record](items: Dataset[R], name: str) -> R:
    known = {str(number): item for number, item in enumerate(items, 1)} | {i.id: i for i in items}
    if name not in known:
        raise EvalkitError(
            f"--item takes an id in {items.name}, or a number from 1 to {len(items)}."
        )
    return known[name]


def _print(prompt: Prompt) -> None:
    text = prompt if isinstance(prompt, str) else json.dumps(prompt, indent=2, ensure_ascii=False)
    # Control characters are shown, not obeyed.
    print("".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text))
