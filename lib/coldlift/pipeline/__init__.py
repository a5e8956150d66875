"""The jobs, one to a module: read, transform, write. These functions run them."""

from coldlift.pipeline.admin.check import CheckResult, check
from coldlift.pipeline.admin.forget import forget
from coldlift.pipeline.admin.init import init
from coldlift.pipeline.admin.maintain import maintain
from coldlift.pipeline.admin.pause import pause, resume
from coldlift.pipeline.analysis.anchors import study_anchors
from coldlift.pipeline.analysis.evaluate import EvaluationResult, evaluate
from coldlift.pipeline.analysis.explain import explain
from coldlift.pipeline.analysis.lift import LiftResult, measure_lift
from coldlift.pipeline.analysis.report import ReportResult, make_report
from coldlift.pipeline.analysis.score import pair_features, score_pairs
from coldlift.pipeline.analysis.what_if import WhatIfResult, what_if
from coldlift.pipeline.context import read_table
from coldlift.pipeline.daily.run import run, run_job
from coldlift.pipeline.results import RunResult
from coldlift.pipeline.slot.pace import PacingResult, follow, pace_slot

__all__ = [
    "CheckResult",
    "EvaluationResult",
    "LiftResult",
    "PacingResult",
    "ReportResult",
    "RunResult",
    "WhatIfResult",
    "check",
    "evaluate",
    "explain",
    "follow",
    "forget",
    "init",
    "maintain",
    "make_report",
    "measure_lift",
    "pace_slot",
    "pair_features",
    "pause",
    "read_table",
    "resume",
    "run",
    "run_job",
    "score_pairs",
    "study_anchors",
    "what_if",
]
