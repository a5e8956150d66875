"""Parsing and validating the date and time arguments of commands."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from coldlift.errors import ConfigError

# A timestamp outside this range is assumed to be an epoch value in the wrong unit.
MIN_DATE, MAX_DATE = date(1990, 1, 1), date(2100, 1, 1)
VALID_YEARS_TEXT = f"from {MIN_DATE.year} to {MAX_DATE.year - 1}"


def parse_date(day: date | str, timezone: str) -> date:
    """Return `day`, which is a date, an ISO date, or "yesterday" in `timezone`."""
    if day == "yesterday":
        return datetime.now(ZoneInfo(timezone)).date() - timedelta(1)
    try:
        return date.fromisoformat(str(day))
    except ValueError:
        raise ConfigError(f"{str(day)!r} is not a date. Write it as YYYY-MM-DD.") from None


def require_date_order(start_date: date, end_date: date) -> None:
    if end_date < start_date:
        raise ConfigError(f"--until {end_date} is before --date {start_date}.")


def require_day_ended(day: date, timezone: str) -> None:
    if day > (yesterday := parse_date("yesterday", timezone)):
        raise ConfigError(
            f"{day} has not ended in {timezone}, so it cannot be run. The latest day is {yesterday}."
        )


def parse_timestamp(timestamp: datetime | str, timezone: str) -> datetime:
    """Return `timestamp` as an aware datetime. One without a UTC offset is in `timezone`."""
    try:
        parsed = datetime.fromisoformat(str(timestamp).strip())
    except ValueError:
        raise ConfigError(f"{str(timestamp)!r} is not a time. Write it as YYYY-MM-DDTHH:MM.") from None
    if not MIN_DATE <= parsed.date() < MAX_DATE:
        raise ConfigError(f"{timestamp} is not {VALID_YEARS_TEXT}.")
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(timezone))
