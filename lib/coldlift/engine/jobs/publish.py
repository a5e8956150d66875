"""`publish`: mark the date complete, which is what readers wait for."""

from dataclasses import replace

from coldlift.engine.context import JobResult, RecordChanges, RunContext
from coldlift.engine.job_graph import SLOT_INPUT_TABLES
from coldlift.transforms.frames import compute_digest


def run_publish(context: RunContext) -> JobResult:
    """Save the record. `edition` is a digest of content, so prices stay valid after an identical rerun."""
    changes = RecordChanges(
        status="complete",
        was_published=True,
        config=context.config.to_redacted_dict(),
        edition=compute_digest(
            *(context.read_partition(table).select(*table.columns) for table in SLOT_INPUT_TABLES)
        ),
    )
    record = context.backend.save_record(replace(context.record, **changes))
    return JobResult(record_changes=changes | {"attempt": record.attempt})
