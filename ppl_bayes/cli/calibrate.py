"""``ppl-bayes calibrate``."""

from functools import partial
from pathlib import Path

import matplotlib

import ppl_bayes as pb
from ppl_bayes.checking.calibration.calibrate import sample_quietly
from ppl_bayes.cli import output
from ppl_bayes.files.model_files import load_python_model


def run(
    target: str,
    sampler: str,
    simulations: int,
    out: Path | None,
    seed: int,
    n_jobs: int,
    *,
    as_json: bool,
) -> tuple[str, str]:
    model = load_python_model(target)
    if out:
        output.make_folder(out)
    result = pb.calibrate(
        model,
        sampler=partial(sample_quietly, method=sampler),
        simulations=simulations,
        random_seed=seed,
        n_jobs=n_jobs,
    )
    table = result.table.reset_index(names="row")
    if out:
        from ppl_bayes.cli.pages import embedded, write_page

        matplotlib.use("Agg")
        output.write_csv(table, out / "table.csv")
        image = embedded(result.plot().viz["figure"].item()) if len(result.ranks) else None
        rows = table.head(40).to_dict("records")
        write_page(
            "calibrate.html",
            out / "index.html",
            name=Path(target).name,
            result=result,
            image=image,
            rows=rows,
        )
    if as_json:
        fields = {
            "verdict": result.verdict,
            "reasons": result.reasons,
            "failed": len(result.failures),
        }
        return output.as_json(fields | {"table": table}), result.verdict
    return str(result) + (f"\nThe report is {out / 'index.html'}" if out else ""), result.verdict
