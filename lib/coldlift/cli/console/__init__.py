"""Console output: progress while jobs run, and a summary of each command's result."""

from coldlift.cli.console.admin import print_forget_result, print_maintenance_results, print_pauses
from coldlift.cli.console.attribute import print_what_if
from coldlift.cli.console.evaluate import print_evaluation
from coldlift.cli.console.explain import print_explanation, print_json
from coldlift.cli.console.lift import print_lift, print_report_summary
from coldlift.cli.console.onboarding import print_check_result, print_draft
from coldlift.cli.console.run import print_run_summary, print_slot_result
from coldlift.cli.console.simulate import print_simulation
from coldlift.cli.console.terminal import LOG_HANDLER, show_progress, stderr_console, stdout_console

__all__ = [
    "LOG_HANDLER",
    "print_check_result",
    "print_draft",
    "print_evaluation",
    "print_explanation",
    "print_forget_result",
    "print_json",
    "print_lift",
    "print_maintenance_results",
    "print_pauses",
    "print_report_summary",
    "print_run_summary",
    "print_simulation",
    "print_slot_result",
    "print_what_if",
    "show_progress",
    "stderr_console",
    "stdout_console",
]
