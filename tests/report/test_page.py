"""The report's assessment, findings and HTML, from synthetic `ReportData`."""

import base64
import re
from dataclasses import replace
from datetime import UTC, date, datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from coldlift.policy.pauses import PauseCommand
from coldlift.report.data import FunnelRow, PacingRow, ReportData
from coldlift.report.findings import assess_boosting, list_findings
from coldlift.report.page import render_page
from coldlift.simulator.settings import build_simulation_config
from coldlift.store import tables
from coldlift.store.run_history import RunRecord

REPORT_DATE = date(2024, 5, 2)
MARKUP_TEXT = '"><script>alert(1)</script> $\\bad{$ {{ 7 * 7 }} 玩具'  # HTML, Mathtext, Jinja and CJK
METRICS = {"ingest": {}, "train": {}, "stages": {"target": 1000, "admit": 5}}
RECORDS = [
    RunRecord(day, "complete", mlflow_run_id="r", config_hash="c", metrics=METRICS, usual_traffic=[1.0] * 96)
    for day in (date(2024, 5, 1), REPORT_DATE)
]
SHADOW_CONFIG = {"stages": {"shadow": True}}
ECOSYSTEM_ROW = dict.fromkeys(tables.ECOSYSTEM.columns) | {"date": REPORT_DATE, "amplification": []}
ECOSYSTEM_ROW |= dict.fromkeys(
    ("views", "cold_views", "boosted_views", "boosted_clicks", "unboosted_clicks"), 0
)
PACING_ROW = PacingRow(
    stage=1, trial_count=10, target=1000, delivered=990, behind_count=1, ahead_count=0, low_reach_count=0
)
EMPTY_DATA = ReportData(build_simulation_config(None, ()), RECORDS[1:], [ECOSYSTEM_ROW])
LIVE_DATA = replace(
    EMPTY_DATA, records=RECORDS, ecosystem=[ECOSYSTEM_ROW | {"boosted_views": 990}], pacing=[PACING_ROW]
)


def build_lift_rows(unit, low, high, **overrides):
    row = dict.fromkeys(tables.LIFT.columns)
    row |= {"date": REPORT_DATE, "unit": unit, "share": 0.1, "sample_ratio_p": 0.5, "leak": 0.0}
    row |= {"boosted_units": 900, "held_out_units": 100, "lift": (low + high) / 2, "low": low, "high": high}
    return [row | {"measure": measure} | overrides for measure in ("views", "clicks")]


def build_pause(condition, reason=None):
    return PauseCommand(datetime.now(UTC), "pause", condition, reason)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (EMPTY_DATA, "Nothing was due to be boosted yet"),
        (replace(EMPTY_DATA, records=[replace(RECORDS[1], config=SHADOW_CONFIG)]), "Shadow mode"),
        (replace(EMPTY_DATA, pacing=[PACING_ROW]), "not reaching users"),
        (replace(LIVE_DATA, pauses=[build_pause(None)]), "is paused"),
        (LIVE_DATA, "not measured"),
    ],
)
def test_the_headline_without_lift_rows_gives_the_delivery_status(data, expected):
    assert expected in assess_boosting(data).headline


@pytest.mark.parametrize(
    ("lift_rows", "expected"),
    [
        (build_lift_rows("item", -0.1, 0.5), "not clear yet"),
        (build_lift_rows("item", 0.1, 0.5), "working for new items"),
        (build_lift_rows("item", 0.1, 0.5, sample_ratio_p=1e-5), "cannot be trusted"),
        (build_lift_rows("item", -0.3, -0.1) + build_lift_rows("user", 0.01, 0.02), "Boosting is working"),
        (
            build_lift_rows("item", 0.1, 0.5) + build_lift_rows("user", -0.04, -0.01),
            "costs the platform clicks",
        ),
        (build_lift_rows("user", -0.04, -0.01), "losing clicks"),
        (
            build_lift_rows("user", -0.01, 0.01) + build_lift_rows("user", 0.2, 0.3, max_age_days=30),
            "working for new items",
        ),
    ],
)
def test_the_headline_claims_only_what_a_valid_holdout_shows(lift_rows, expected):
    assert expected in assess_boosting(replace(LIVE_DATA, lift=lift_rows)).headline


def test_a_holdout_with_no_clicks_is_assessed_by_the_absolute_difference():
    estimate = dict.fromkeys(("lift", "low", "high"))
    estimate |= {"difference": 3.44, "difference_low": 2.8, "difference_high": 4.08}
    lift_rows = [row | estimate for row in build_lift_rows("item", 0.1, 0.2)]
    assessment = assess_boosting(replace(LIVE_DATA, lift=lift_rows))
    assert assessment.headline == "Boosting is working for new items"
    assert assessment.evidence[0].endswith("+3.44 per item (95% interval +2.8 to +4.08).")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, None),
        ({"unfinished_dates": [date(2024, 5, 3)]}, "2024-05-03 has not finished"),
        (
            {"pacing": [PACING_ROW._replace(delivered=500, low_reach_count=6)]},
            "50% of their planned views. 6 of the 10",
        ),
        ({"pacing": [PACING_ROW._replace(delivered=1500)]}, "150% of their planned views"),
        ({"funnel": [FunnelRow(1, "starve", 12)]}, "12 of the 12 trials"),
        ({"funnel": [FunnelRow(0, "queued", 500)]}, "500 items are waiting"),
        ({"calibration": [{"views": 9000, "predicted": 900.0, "clicks": 500}]}, "predicted 900 clicks"),
        ({"calibration": [{"views": 90, "predicted": 9.0, "clicks": 5}]}, None),
        (
            {"ecosystem": [ECOSYSTEM_ROW | {"boosted_clicks": 300, "unboosted_clicks": 300}]},
            "1.00 times as often",
        ),
        ({"lift": build_lift_rows("user", 0, 0, leak=0.5)}, "leaks"),
    ],
)
def test_each_problem_gives_one_finding_and_sampling_noise_gives_none(overrides, expected):
    findings = list_findings(replace(LIVE_DATA, **overrides))
    assert len(findings) == (1 if expected else 0)
    assert all(expected in finding.text for finding in findings)


def test_the_funnel_starts_after_the_last_day_in_shadow_mode():
    shadow_record = replace(RECORDS[0], config=SHADOW_CONFIG)
    assert replace(LIVE_DATA, records=[RECORDS[0], shadow_record, *RECORDS]).current_mode_records == RECORDS


def test_each_section_without_data_shows_a_placeholder():
    html = render_page(EMPTY_DATA)
    sections = re.findall(r'<section id="(\w+)"', html)
    assert sections == ["funnel", "pacing", "calibration", "lift", "ecosystem", "plans", "anchors", "drift"]
    assert html.count('class="none"') == len(sections) - 1
    assert not re.search(r"\b(None|nan)\b", ParsedPage(html).text)


def test_strings_from_the_data_are_escaped_and_the_page_has_no_external_resources():
    anchor = dict.fromkeys(("bin_scores", "bin_aligned", "bin_outcomes"), (0.1, 0.2))
    anchor |= {"outcome": MARKUP_TEXT, "recommended": True, "score_from": "events"}
    anchor |= {"calibration_error": 0.1, "density": 0.1}
    distribution = {"date": REPORT_DATE, "kind": "raw", "plan": None, "score_model": MARKUP_TEXT, "mean": 1.0}
    distribution |= {"drift": 0.9, "drifted": True, "inflation": None, "inflated": False}
    category_rows = build_lift_rows("item", 0.1, 0.2, category=MARKUP_TEXT, max_age_days=7)
    data = replace(
        LIVE_DATA,
        config=LIVE_DATA.config.model_copy(update={"title": MARKUP_TEXT}),
        pauses=[build_pause(MARKUP_TEXT, MARKUP_TEXT)],
        lift=build_lift_rows("item", 0.1, 0.2) + category_rows,
        anchors=[anchor],
        score_distributions=[distribution],
    )
    html = render_page(replace(data, pauses=[build_pause("a\x1b[2J\u202eb")]))
    assert r"a\x1b[2J\u202eb" in html
    assert not {"\x1b", "\u202e"} & set(html)

    page = ParsedPage(render_page(data))
    # The title, the pause's condition and reason, the category, the outcome, and the score model twice.
    assert page.text.count(MARKUP_TEXT) == 7
    assert page.tags.isdisjoint({"script", "link", "iframe"})
    payloads = [link.removeprefix("data:image/svg+xml;base64,") for link in page.links if link[0] != "#"]
    images = [ElementTree.fromstring(base64.b64decode(payload, validate=True)) for payload in payloads]
    assert not any(element.tag.endswith("script") for image in images for element in image.iter())
    assert any('"><scr' in "".join(image.itertext()) for image in images)
