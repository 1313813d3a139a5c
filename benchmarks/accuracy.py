"""Matinee beside myFM, Surprise, implicit and EASE, on the same splits of MovieLens.

    python -m benchmarks.accuracy ZIPS WORK PEERS [--set NAME] [--protocol NAME] [--model NAME]

ZIPS holds the sets' archives. PEERS is an environment with benchmarks/peers/accuracy.txt.
WORK keeps the figures, so a run of some models replaces only theirs.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.entrants import PEERS, QUICK, RETRIEVAL, UNINDEXED, compete
from benchmarks.protocols import divide
from benchmarks.workloads import RESULTS, markdown_table
from matinee_training.models.registry import MODELS

SETS = ("ml-latest-small", "ml-100k", "ml-1m")
LIST_MAKERS = ("two-stage", UNINDEXED, RETRIEVAL, "popular", "implicit ALS", "EASE")
RATERS = ("bayes-mf", *QUICK, "biased-mf", "mf", "ncf", "hybrid", "user-knn", "item-knn")
RATERS += ("myFM", "Surprise SVD", "Surprise user-knn", "Surprise item-knn")
EVERYONE = list(dict.fromkeys([*MODELS, *QUICK, UNINDEXED, RETRIEVAL, *PEERS]))
# The other peers are printed only: their settings are not the best that they can have.
PUBLISHED = [name for name in EVERYONE if name not in PEERS or name == "myFM"]

# Each protocol's sets, and the models that run unless others are named.
PROTOCOLS = {
    "random": (SETS, (*LIST_MAKERS, *RATERS)),
    "time": (SETS, LIST_MAKERS),
    "u1": (["ml-100k"], ["bayes-mf"]),
    "random-10": (["ml-1m"], ["bayes-mf"]),
}
MEANINGS = {
    "random": "A fifth of the ratings is held out at random, and there are no times.",
    "time": "Each user's latest fifth is held out.",
    "u1": "GroupLens's first fold. The best published RMSE, by myFM, is 0.8808.",
    "random-10": "A tenth is held out. On another such draw, myFM's published RMSE is 0.8140.",
}
COLUMNS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "within_80": "within 80%",
    "ndcg": "NDCG@10",
    "disliked": "disliked",
}

INTRODUCTION = """\
# Accuracy and training time

Written by `python -m benchmarks.accuracy`, with seed {seed}. [Evaluation](../evaluation.md) defines
the metrics.

Matinee's models have their default settings and are asked through the engine. Their seconds are
those of `matinee train`, from file to servable version, with validation and two fits. For the
quick settings of [`bayes-mf`](../bayes-mf.md) and the retrieval stage, they are those of one fit.
myFM has rank 16, 200 draws, and implicit, genre and period features.
"""


def accuracy_table(by_model):
    rows = [
        [
            name,
            *(f"{found[key]:.4f}" if key in found else "" for key in COLUMNS),
            "" if name in PEERS else f"{found['seconds']:.1f}",  # Fewer cores.
        ]
        for name in PUBLISHED
        if (found := by_model.get(name))
    ]
    return markdown_table(["", *COLUMNS.values(), "seconds"], rows)


def page(figures, seed):
    parts = [INTRODUCTION.format(seed=seed).rstrip()]
    for protocol in filter(figures.get, PROTOCOLS):
        parts += [f"## `{protocol}`", MEANINGS[protocol]]
        for name in filter(figures[protocol].get, SETS):
            parts += [f"### {name}", accuracy_table(figures[protocol][name])]
    return "\n\n".join(parts) + "\n"


def _some_of(names, option):
    def check(chosen):
        if unknown := set(chosen or ()) - set(names):
            raise typer.BadParameter(f"{min(unknown)!r} is not one of: {'; '.join(names)}")
        return chosen

    return Annotated[list[str] | None, typer.Option(option, callback=check, help="; ".join(names))]


def main(
    zips: Path,
    work: Path,
    peers: Path,
    sets: _some_of(SETS, "--set") = None,
    protocols: _some_of(PROTOCOLS, "--protocol") = None,
    models: _some_of(EVERYONE, "--model") = None,
    seed: int = 0,
    out: Path = RESULTS,
):
    """--set, --protocol and --model may each be given several times."""
    for folder in (work, out):
        folder.mkdir(parents=True, exist_ok=True)
    kept = work / f"accuracy-{seed}.json"
    figures = json.loads(kept.read_text()) if kept.exists() else {}
    for set_name in sets or SETS:
        for protocol in protocols or PROTOCOLS:
            its_sets, usual_models = PROTOCOLS[protocol]
            if set_name not in its_sets:
                continue
            with TemporaryDirectory() as folder:
                trial = divide(zips / f"{set_name}.zip", protocol, seed, Path(folder))
                for name in models or usual_models:
                    found = compete(name, trial, seed, peers)
                    print(set_name, protocol, name, json.dumps(found), flush=True)
                    figures.setdefault(protocol, {}).setdefault(set_name, {})[name] = found
                    kept.write_text(json.dumps(figures, indent=1))
                    (out / "accuracy.md").write_text(page(figures, seed), "utf-8")


if __name__ == "__main__":
    typer.run(main)
