"""``ppl-bayes query``."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import ppl_bayes as pb
from ppl_bayes.base.labels import Labels
from ppl_bayes.cli import output
from ppl_bayes.cli.inputs import is_network, load_model, parse_given

_SHOWN_STATES = 12


def run(target: str, given: list[str], out: Path | None, n_jobs: int, *, as_json: bool) -> str:
    evidence = parse_given(given)
    model, unobserved = load_model(target, evidence)
    before = pb.exact_posterior(model, n_jobs=n_jobs)
    exact = before.given(unobserved)
    labels = Labels(
        model.named_vars_to_dims, {k: v for k, v in model.coords.items() if v is not None}
    )
    log_probability = exact.log_evidence
    if unobserved and not is_network(target):  # given the data that the model itself observes
        chance = before.probability(unobserved)
        log_probability = math.log(chance) if chance else -math.inf
    discrete = [
        rv.name for rv in model.free_RVs if rv.name in exact.marginals() and rv.name not in evidence
    ]
    continuous = [rv.name for rv in model.free_RVs if rv.name not in exact.marginals()]
    derived = [
        x.name
        for x in model.deterministics
        if x.name in exact.marginals() and x.name not in evidence
    ]
    result = {
        "method": exact.method,
        "error": exact.error,
        "given": evidence,
        "evidence_probability": None
        if log_probability is None
        else math.exp(min(log_probability, 709)),
        "log_evidence_probability": log_probability,
        "marginals": dict(_marginals(exact, labels, discrete + derived, optional=derived)),
        "continuous": exact.summary(var_names=continuous).to_dict("index") if continuous else {},
        "most_probable_explanation": _explanation(exact, labels, discrete) if discrete else None,
    }
    if out:
        _write_page(out, Path(target).name, exact, discrete + continuous, result)
    if as_json:
        return output.as_json(result)
    return _text(result) + (f"\nThe page is {out / 'index.html'}" if out else "")


def _write_page(
    out: Path, name: str, exact: pb.Posterior, shown: list[str], result: dict[str, Any]
) -> None:
    import matplotlib

    from ppl_bayes.cli.pages import embedded, write_page

    matplotlib.use("Agg")
    output.make_folder(out)
    write_page(
        "query.html",
        out / "index.html",
        name=name,
        result=result,
        image=embedded(exact.plot(var_names=shown).viz["figure"].item()) if shown else None,
        marginals=_marginal_rows(result),
        notes=[*_notes(result), *exact.explain().replace("`", "").splitlines()],
    )


def _marginals(
    exact: pb.Posterior, labels: Labels, names: list[str], optional: list[str]
) -> Iterator[tuple[str, dict[str, float]]]:
    for name in names:
        try:
            marginal = exact.marginal(name)
        except ValueError:
            if name in optional:
                continue
            raise
        states = [labels.state(name, value) for value in marginal[marginal.dims[-1]].values]
        for row, chances in zip(
            labels.elements(name, marginal.shape[:-1]), marginal.values.reshape(-1, len(states))
        ):
            yield row, dict(zip(states, chances.tolist()))


def _explanation(exact: pb.Posterior, labels: Labels, names: list[str]) -> dict[str, Any]:
    best = exact.map(var_names=names)
    state = {
        row: labels.state(name, value)
        for name in names
        for row, value in zip(labels.elements(name, np.shape(best[name])), np.ravel(best[name]))
    }
    return {"state": state, "probability": best.probability, "n_ties": best.n_ties}


def _marginal_rows(result: dict[str, Any]) -> list[list[str]]:
    rows, best = [], result["most_probable_explanation"]
    for row, chances in result["marginals"].items():
        shown = set(sorted(chances, key=chances.get, reverse=True)[:_SHOWN_STATES])
        cells = [f"{state}: {p:.6g}" for state, p in chances.items() if state in shown]
        more = f"  (the likeliest {len(shown)} of {len(chances):,})" * (len(shown) < len(chances))
        rows.append([row, "  ".join(cells) + more, best["state"].get(row, "") if best else ""])
    return rows


def _text(result: dict[str, Any]) -> str:
    lines = []
    if rows := _marginal_rows(result):
        lines += [output.as_table(["variable", "marginal", "most probable explanation"], rows), ""]
    if result["continuous"]:
        columns = ["variable", "mean", "sd", "eti89_lb", "eti89_ub"]
        rows = [
            [row, *map(output.number, each.values())] for row, each in result["continuous"].items()
        ]
        lines += [output.as_table(columns, rows, columns[1:]), ""]
    method = f"Method: {result['method'].replace('_', ' ')}, error {result['error']:.2g}."
    return "\n".join([*lines, *_notes(result), method])


def _notes(result: dict[str, Any]) -> list[str]:
    lines, best = [], result["most_probable_explanation"]
    if result["evidence_probability"] is not None:
        log = round(result["log_evidence_probability"], 12) + 0.0
        lines.append(f"P(evidence) = {result['evidence_probability']:.7g} (log {log:.7g})")
    if best:
        ties = f", and is one of {best['n_ties']:,} that tie" * (best["n_ties"] != 1)
        lines.append(
            f"The most probable explanation has posterior probability {best['probability']:.6g}{ties}."
        )
    return lines
