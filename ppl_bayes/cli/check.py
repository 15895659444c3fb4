"""``ppl-bayes check``."""

from dataclasses import replace
from pathlib import Path

import matplotlib
import pymc as pm

import ppl_bayes as pb
from ppl_bayes.base.errors import outcome
from ppl_bayes.base.labels import Labels
from ppl_bayes.base.words import listing
from ppl_bayes.checking.reasons import no_reference
from ppl_bayes.cli import output
from ppl_bayes.cli.inputs import load_model, parse_given
from ppl_bayes.files.saved import read_tree
from ppl_bayes.graph.pymc.observing import observing


def run(
    target: str,
    draws_file: Path | None,
    sampler: str,
    exact_method: str,
    given: list[str],
    out: Path | None,
    seed: int,
    n_jobs: int,
    *,
    as_json: bool,
) -> tuple[str, str]:
    if draws_file and sampler != "auto":
        raise ValueError("--sampler has no use with --draws, which are already sampled.")
    draws = read_tree(draws_file) if draws_file else None
    model, unobserved = load_model(target, parse_given(given))
    model = _observing(model, unobserved) if unobserved else model
    if exact_method == "auto":
        exact = outcome(lambda: pb.reference_posterior(model, random_seed=seed, n_jobs=n_jobs))
    else:
        exact = pb.exact_posterior(model, method=exact_method, n_jobs=n_jobs)
    if out:
        output.make_folder(out)
    if draws is None:
        try:
            draws = pb.sample(model, method=sampler, random_seed=seed, n_jobs=n_jobs)
        except (pm.exceptions.SamplingError, IndexError, RuntimeError) as error:
            raise ValueError(
                f"PyMC's sampler failed: {str(error).strip().splitlines()[0]}"
            ) from None
    if isinstance(exact, pb.Posterior):
        report = pb.check_draws(draws, exact)
    else:
        report = pb.check_draws(draws, model, method="identities")
        report = replace(report, reasons=[*report.reasons, no_reference(exact)])
    table = report.table.reset_index(names="row")
    if out:
        from ppl_bayes.cli.pages import report_view, write_page

        matplotlib.use("Agg")
        pb.save(report, out / "report.nc")
        output.write_csv(table, out / "table.csv")
        write_page(
            "check.html",
            out / "index.html",
            name=Path(target).name,
            report=report,
            check=report_view(report),
        )
    if not as_json:
        return str(report) + (
            f"\nThe report is {out / 'index.html'}" if out else ""
        ), report.verdict
    fields = (
        "verdict",
        "reasons",
        "draws_needed",
        "method",
        "coverage",
        "log_evidence",
        "sampled_log_evidence",
    )
    result = {name: getattr(report, name) for name in fields} | {
        "error": getattr(exact, "error", None),
        "error_kind": getattr(exact, "error_kind", None),
        "table": table,
    }
    return output.as_json(result), report.verdict


def _observing(model: pm.Model, given: dict[str, object]) -> pm.Model:
    free, labels = [rv.name for rv in model.free_RVs], Labels({}, model.coords)
    if unknown := [name for name in given if name not in free]:
        raise ValueError(
            f"--given names `{unknown[0]}`, but the free variables are {listing(free)}."
        )
    values = {name: labels.value(name, value) for name, value in given.items()}
    try:
        return observing(model, values)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"--given does not fit the model: {error}") from None
