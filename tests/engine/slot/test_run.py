from datetime import datetime

from coldlift.engine.slot.run import compute_slot_bounds
from coldlift.simulator.settings import build_simulation_config


def test_slots_start_at_local_midnight_and_the_last_ends_at_the_next_midnight():
    config = build_simulation_config(None, ["bidding.slot_minutes=50"])
    config = config.model_copy(update={"timezone": "Asia/Kolkata"})

    def get_bounds(utc_time):
        bounds = compute_slot_bounds(datetime.fromisoformat(f"2026-03-07T{utc_time}Z"), config)
        return [f"{bound:%F %R %Z}" for bound in bounds]

    assert get_bounds("18:36") == ["2026-03-07 18:30 UTC", "2026-03-07 19:20 UTC"]  # midnight is 18:30 UTC
    assert get_bounds("18:24") == ["2026-03-07 17:50 UTC", "2026-03-07 18:30 UTC"]
