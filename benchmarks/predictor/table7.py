"""AliBoost's Table 7 on the two public logs, and the default stacked model against its baselines.

python -m benchmarks.predictor.table7 [kuairand] [movietweetings]
"""

import sys
from datetime import date
from pathlib import Path

import narwhals as nw

from benchmarks.predictor.baselines import BASELINE_NAMES, score_baselines
from benchmarks.predictor.embeddings import encode_titles, factorize_clicks, write_catalogs
from benchmarks.predictor.evaluation_tables import format_gain
from coldlift import pipeline
from coldlift.config import Config, load
from coldlift.engine.predictor import build_input_spec, build_model_spec
from coldlift.inputs.parsing import select_accepted_rows
from coldlift.inputs.reader import InputReader
from coldlift.model.metrics import EvaluationReport, compare_scores
from coldlift.store import session

CONFIG_DIRECTORY = Path(__file__).parents[2] / "conf"
TEST_START_DATES = {"kuairand": date(2022, 5, 1), "movietweetings": date(2013, 6, 1)}
# Each seed hides a different fifth of the items. The default is last, because its tables are read afterwards.
SEEDS = (2, 1, 0)
FOUNDATION_LABELS = {"deepfm": "DeepFM", "din": "DIN", "two_tower": "Two-tower"}


def evaluate_log(log_name: str) -> None:
    config_path, start_date = CONFIG_DIRECTORY / f"{log_name}.yaml", TEST_START_DATES[log_name]
    for seed in SEEDS:
        config = load(config_path, [f"seed={seed}"])
        result = pipeline.evaluate(config, start_date)
        print(
            f"\n{log_name}, seed {seed}: {result.event_counts_by_phase} events of {result.item_count} items\n"
        )
        print_baseline_comparison(config, start_date)

    data_directory = Path(str(config.warehouse)).parent
    tower_overrides = write_catalogs(config, factorize_clicks(config, start_date), data_directory / "towers")
    # The source of a new item's initial embedding, by label suffix.
    initializers = {"": ["model.generator=false"], " + generator": []}
    if log_name == "movietweetings":
        initializers[" + text vectors"] = write_catalogs(
            config, encode_titles(config), data_directory / "text"
        )
    print("\n| Model | Phase I | stacked | Phase II | stacked | All | stacked | Gain | Predicted/actual |")
    for foundation, label in FOUNDATION_LABELS.items():
        for suffix, overrides in initializers.items():
            if foundation == "two_tower":
                if suffix == " + text vectors":  # the towers already use the column `embedding`
                    continue
                overrides = [*overrides, *tower_overrides]
            variant = load(config_path, [f"model.foundation={foundation}", *overrides])
            report = (result if variant == config else pipeline.evaluate(variant, start_date)).report
            print_variant_row(label + suffix, report)


def print_variant_row(label: str, report: EvaluationReport) -> None:
    aucs = [
        f"{report[phase][model]['auc'].value:.4f}"
        for phase in ("phase_1", "phase_2", "all")
        for model in ("foundation", "stack")
    ]
    gain, calibration = report["all"]["gain"]["auc"], report["all"]["stack"]["calibration"].value
    print(f"| {label} | {' | '.join(aucs)} | {format_gain(gain)} | {calibration:.3f} |", flush=True)


def print_baseline_comparison(config: Config, start_date: date) -> None:
    items = select_accepted_rows(InputReader(session.get(), config).read_input("items"))
    spec = build_model_spec(build_input_spec(config, nw.from_native(items), None), config)
    scores = score_baselines(config, spec, start_date)
    print("| Model | AUC | The stack's lead | Per-user AUC | Log loss | Predicted/actual |")
    for name in ("foundation_score", *BASELINE_NAMES, "cold_score"):
        comparison = compare_scores(scores, {"baseline": scores[name], "stack": scores["cold_score"]})
        auc, *other_metrics = (f"{estimate.value:.4f}" for estimate in comparison["baseline"].values())
        gain = format_gain(comparison["gain"]["auc"])
        print(f"| {name} | {auc} | {gain} | {' | '.join(other_metrics)} |", flush=True)


def main() -> None:
    for log_name in sys.argv[1:] or TEST_START_DATES:
        evaluate_log(log_name)


if __name__ == "__main__":
    main()
