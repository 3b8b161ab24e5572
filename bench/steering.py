"""Does a reply take on the asked style, stay right, and end? Against a running server.

tiller backend -hf HuggingFaceTB/SmolLM2-360M-Instruct -np 24 -c 1024 --cache-size 4096
python -m bench.steering --plot docs/images/steering.png
"""

import argparse
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench.steering_cases import MAX_TOKENS, STYLES, Case, Verdict, cases
from bench.steering_client import RECIPE_HELP, recipe_fields, replies, share

UNGUIDED = "1"
RESAMPLES = 5000

Results = dict[str, list[Verdict]]


def ratio(results: Results, recipe: str, other: str, quality: str, seeds: int) -> str:
    """With a 95% interval from resampling the cases, each with all its replies."""
    ours, theirs = (
        np.reshape([getattr(verdict, quality) for verdict in results[name]], (-1, seeds)).sum(
            axis=1
        )
        for name in (recipe, other)
    )
    picks = np.random.default_rng(0).integers(len(ours), size=(RESAMPLES, len(ours)))
    ratios = ours[picks].sum(axis=1) / np.maximum(1, theirs[picks].sum(axis=1))
    low, high = np.percentile(ratios, [2.5, 97.5])
    return f"{ours.sum() / max(1, theirs.sum()):.2f}x ({low:.2f}–{high:.2f})"


def print_tables(results: Results, asked: list[Case], seeds: int) -> None:
    print(f"Percent of {len(asked)} replies (95% interval)\n")
    print("| Recipe | In style | Right | Ends | Counts | Counts, multi-turn |\n" + "|---" * 6 + "|")
    for recipe, verdicts in results.items():
        columns = [
            [getattr(v, q) for v in verdicts] for q in ("in_style", "right", "ends", "counts")
        ]
        columns.append(
            [v.counts for v, case in zip(verdicts, asked, strict=True) if case.multi_turn]
        )
        print(f"| {recipe} | " + " | ".join(map(share, columns)) + " |")

    print(f"\nReplies that count, of {len(asked) // len(STYLES)} for each style\n")
    print("| Recipe | " + " | ".join(style.name for style in STYLES) + " |")
    for recipe, verdicts in results.items():
        counts = np.reshape([verdict.counts for verdict in verdicts], (len(STYLES), -1)).sum(axis=1)
        print(f"| {recipe} | " + " | ".join(map(str, counts)) + " |")

    guarded = [recipe for recipe in results if recipe.startswith("guard")]
    plain = [recipe for recipe in results if recipe not in (UNGUIDED, *guarded)]
    best = max(plain, key=lambda recipe: sum(v.counts for v in results[recipe]), default=None)
    for recipe in guarded:
        print()
        comparisons = [("counts", other) for other in (UNGUIDED, best)]
        for quality, other in (*comparisons, ("right", UNGUIDED)):
            if other in results:
                print(
                    f"{recipe} against {other}, {quality}:",
                    ratio(results, recipe, other, quality, seeds),
                )


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    guarded = [recipe for recipe in results if recipe.startswith("guard")]
    series = {
        ("plain guidance", "o"): [r for r in results if r not in guarded],
        ("with the guard", "s"): guarded,
    }
    for (label, marker), recipes in series.items():
        style = [100 * np.mean([v.in_style for v in results[recipe]]) for recipe in recipes]
        right = [100 * np.mean([v.right for v in results[recipe]]) for recipe in recipes]
        axes.plot(style, right, marker=marker, label=label)
        for recipe, *point in zip(recipes, style, right, strict=True):
            name = "none" if recipe == UNGUIDED else f"scale {recipe.removeprefix('guard:')}"
            axes.annotate(name, point, xytext=(5, 6), textcoords="offset points")
    axes.set(xlabel="Replies in the asked style (%)", ylabel="Right answers (%)")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    parser.add_argument(
        "--recipes",
        nargs="+",
        default=[UNGUIDED, "1.5", "2", "3", "guard:3"],
        help=RECIPE_HELP,
    )
    parser.add_argument("--seeds", type=int, default=1, help="replies to each case")
    parser.add_argument("--replies", type=Path, help="write every reply here, as JSON lines")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    if arguments.plot and not find_spec("matplotlib"):
        parser.error("--plot needs matplotlib: run uv sync --inexact --group bench")

    asked = [case for case in cases(arguments.half) for _ in range(arguments.seeds)]
    # The recipes of one case run side by side, so that its prompts are read once.
    trials = [
        (seed, case, recipe) for seed, case in enumerate(asked) for recipe in arguments.recipes
    ]
    bodies = [
        {"messages": case.messages, "seed": seed, "max_tokens": MAX_TOKENS, **recipe_fields(recipe)}
        for seed, case, recipe in trials
    ]
    results: Results = {recipe: [] for recipe in arguments.recipes}
    lines = []
    for (_, case, recipe), reply in zip(trials, replies(arguments.url, bodies), strict=True):
        verdict = case.judge(reply.text, reply.ended_itself)
        results[recipe].append(verdict)
        about = {"recipe": recipe, "style": case.style.name, "question": case.question}
        lines.append(json.dumps(about | vars(reply) | vars(verdict)) + "\n")
    if arguments.replies:
        arguments.replies.write_text("".join(lines), encoding="utf-8")
    print_tables(results, asked, arguments.seeds)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
