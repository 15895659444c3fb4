"""Self-contained HTML pages."""

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ppl_bayes.checking.reasons import kind_of, method_text
from ppl_bayes.checking.report import Report
from ppl_bayes.cli.output import number
from ppl_bayes.files.atomic import write_text
from ppl_bayes.posterior.posterior import COVERAGE

_DPI = 150


def embedded(figure: Figure) -> dict[str, Any]:
    """A figure as an image's ``src`` and ``width``. The figure is closed."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    plt.close(figure)
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return {"src": source, "width": round(100 * figure.get_figwidth())}


def report_view(report: Report) -> dict[str, Any]:
    """What a page shows of a check."""
    sizes = report.draws["posterior"].sizes
    return {
        "image": embedded(report.plot().viz["figure"].item()),
        "method": method_text(report.method),
        "coverage": COVERAGE.get(report.coverage or "", ""),
        "kind": kind_of(report.method),
        "sampler": report.draws["posterior"].attrs.get("sampling_method", "another sampler"),
        "layout": f"{sizes['chain']} chains of {sizes['draw']:,} draws",
        "log_evidence": report.log_evidence,
        "sampled_log_evidence": report.sampled_log_evidence,
        "rows": report.table.head(40).reset_index(names="row").to_dict("records"),
        "n_rows": len(report.table),
    }


def write_page(template: str, path: Path, **context: Any) -> None:
    formatter = HtmlFormatter(style="friendly", nobackground=True)
    environment = Environment(
        loader=PackageLoader("ppl_bayes.cli"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["number"] = number
    environment.filters["python"] = lambda code: Markup(highlight(code, PythonLexer(), formatter))
    page = environment.get_template(template).render(
        code_style=Markup(formatter.get_style_defs(".highlight")),
        versions={name: version(name) for name in ("ppl-bayes", "pymc", "arviz")},
        **context,
    )
    write_text(path, page)
