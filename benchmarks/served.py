"""Generation throughput on a running server, by default and at each fixed concurrency.

python benchmarks/served.py http://127.0.0.1:8080/v1 [--prompts 24] [--tokens 32]
"""

import argparse
import time

import evalkit
from evalkit import progress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--prompts", type=int, default=24)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--concurrency", default="1,2,4,8,16")
    given = parser.parse_args()
    progress.QUIET_SECONDS = float("inf")
    prompts = [own.prompt for own in evalkit.load_problems("starter_sums").sample(given.prompts)]

    def seconds(settings: str) -> float:
        model = evalkit.load_model(given.url + settings, cache=False)
        started = time.perf_counter()
        model.generate(prompts, max_new_tokens=given.tokens)
        return time.perf_counter() - started

    # So that every timed run finds the server's cache in the same state.
    seconds("")
    fixed = {count: seconds(f"#concurrency={count}") for count in given.concurrency.split(",")}
    default = seconds("")
    print(*(f"{count} at once: {own:.1f} s" for count, own in fixed.items()), sep="\n")
    print(f"Default: {default:.1f} s, {min(fixed.values()) / default:.0%} of the best throughput")


if __name__ == "__main__":
    main()
