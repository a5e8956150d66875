"""Rendering the report as one HTML file, with no scripts or external resources and with all text escaped."""

import base64
import io
import warnings
from typing import Any

import matplotlib as mpl
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from coldlift.config.base import escape_control_characters
from coldlift.policy.blending.drift import format_series_name
from coldlift.policy.delivery.pacing import PACING_TOLERANCE
from coldlift.policy.holdouts import HOLDOUT_UNITS
from coldlift.policy.metrics import ecosystem, lift
from coldlift.report import charts, formatting
from coldlift.report.data import ReportData
from coldlift.report.findings import assess_boosting, list_findings

# Text is not converted to paths, so the browser picks a font with its glyphs. The salt makes ids repeatable.
_SVG_RC_PARAMS: Any = {"svg.fonttype": "none", "svg.hashsalt": "coldlift"}


def render_page(data: ReportData) -> str:
    environment = Environment(
        loader=PackageLoader("coldlift.report"),
        autoescape=True,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "data_uri": _to_data_uri,
        "number": _format_number,
        "series_name": format_series_name,
    }
    environment.globals |= {"charts": charts, "formatting": formatting, "lift": lift, "ecosystem": ecosystem}
    environment.globals |= {"HOLDOUT_UNITS": HOLDOUT_UNITS, "PACING_TOLERANCE": PACING_TOLERANCE}
    template = environment.get_template("page.html")
    return template.render(data=data, assessment=assess_boosting(data), findings=list_findings(data))


def _to_data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    # Matplotlib warns of glyphs that its own fonts lack, although the browser renders the text.
    with mpl.rc_context(_SVG_RC_PARAMS), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _format_number(value: float | None, format_spec: str = ",") -> str:
    if value is None:
        return "\N{EN DASH}"
    for magnitude, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if abs(value) >= magnitude:
            return f"{value / magnitude:,.1f}{suffix}"
    return format(value, format_spec)
