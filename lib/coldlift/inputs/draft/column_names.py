"""Regular expressions for the common names of each standard column, in descending order of confidence."""

import re

_USER_NOUNS = "user|customer|visitor|member|viewer|shopper|buyer|reader|listener|client|account|device"
_ITEM_NOUNS = "item|product|video|listing|article|content|movie|post|track|song|news|goods|sku|asin|doc|ad"
_SELLER_NOUNS = "seller|shop|merchant|vendor|author|creator|publisher|uploader"
_UNRELATED_TIME_WORDS = r"(click|ingest|load|process|insert|etl|updat|modif|expir)\w*|last|end|id"
_NON_EXPOSURE_TIME_WORDS = rf"{_UNRELATED_TIME_WORDS}|(first|user|birth|signup|regist|purchase|order|pay)\w*"
_TIME_SUFFIX = "(time|ts|date|at|on)?"  # as in `createdat`
_EXPOSURE_WORDS = f"(event|shown|impression|exposure|exposed|served|seen|viewed){_TIME_SUFFIX}"
_LAUNCH_WORDS = f"(launch(ed)?|publish(ed)?|upload(ed)?|listed|posted){_TIME_SUFFIX}"
_CREATION_WORDS = f"(created?|creation|added|first_seen|released?|listing){_TIME_SUFFIX}"
_CATEGORY_SYNONYMS = "department|section|topic|tags?"
_BOOLEAN_PREFIX = "(is_|was_|has_|did_)?"


def _build_id_patterns(nouns: str, *abbreviations: str) -> tuple[str, ...]:
    suffixed_patterns = (f"{noun}_?(id|uuid|key|no|number|code|ref)" for noun in nouns.split("|"))
    return (*suffixed_patterns, *abbreviations, *nouns.split("|"))


def _build_word_pattern(included_words: str, excluded_words: str = "$^") -> str:
    """Return a pattern for a snake_case name with one of `included_words` and none of `excluded_words`."""
    return f"(?!(.*_)?({excluded_words})(_|$))(.*_)?({included_words})(_.*)?"


COLUMN_NAME_PATTERNS = {
    "user_id": _build_id_patterns(_USER_NOUNS, "uid"),
    "item_id": _build_id_patterns(_ITEM_NOUNS, "[ipv]id"),
    "seller_id": _build_id_patterns(_SELLER_NOUNS),
    "event_id": ("(event|impression|exposure|imp)_?id",),
    "event_time": (
        r"(event_?)?(timestamp|time|ts|datetime)(_(ms|s|utc))?",
        _build_word_pattern(_EXPOSURE_WORDS, _NON_EXPOSURE_TIME_WORDS),
        _build_word_pattern("timestamp|time|ts|datetime|date|dt|day|at|when", _NON_EXPOSURE_TIME_WORDS),
    ),
    "time_of_day": ("(event_?)?(time|clock|time_of_day)",),
    "partition_date": ("(event_|log_|p_?)?(dt|ds|date|day)",),
    "click": (f"{_BOOLEAN_PREFIX}(click|clk|tap)(ed|ped|s)?(_flag|_count|_at|_time|_ts)?",),
    "pay": (f"{_BOOLEAN_PREFIX}(pay|purchased?|buy|bought|ordered|converted|conversion)",),
    "gmv": ("(gmv|revenue|(order|purchase|sale)_(value|amount))(_[a-z]{3})?",),
    "category": ("category", ".*categor.*", "cate?_?(id)?", "genres?", f"({_CATEGORY_SYNONYMS})(_name)?"),
    "launched_at": (
        _build_word_pattern(_LAUNCH_WORDS, _UNRELATED_TIME_WORDS),
        _build_word_pattern(_CREATION_WORDS, _UNRELATED_TIME_WORDS),
    ),
    "available": ("(is_)?(available|in_stock|active)",),
}
# A catalog's cumulative counters leak the clicks that the model predicts.
_COUNTER_WORD_PATTERN = _build_word_pattern(
    r"(view|like|sale|sold|order|play|watch|rating|review|favou?rite)(s|ed)?|ctr\w*|cnt"
)
_COUNTER_SUBSTRING_PATTERN = ".*(click|views|impression|purchase|revenue|popular).*|(?!.*dis).*count"
_PERSONAL_DATA_PATTERN = _build_word_pattern(
    "phone|mobile|email|ssn|address|zip|postcode|lat|lon|latitude|longitude|ip"
)
_IDENTIFIER_PATTERN = "(first|last|full|user)?_?name|.*id"
EXCLUDED_FEATURE_PATTERN = re.compile(
    f"{_COUNTER_WORD_PATTERN}|{_COUNTER_SUBSTRING_PATTERN}|{_PERSONAL_DATA_PATTERN}|{_IDENTIFIER_PATTERN}"
)
# Columns that are categorical even if their values are numbers.
CATEGORICAL_CODE_PATTERN = re.compile(_build_word_pattern("type|code|status|class|kind|group|no"))
# The names that distinguish a CSV header from a title line above it.
COMMON_HEADER_NAMES = (
    *(noun + suffix for noun in f"{_USER_NOUNS}|{_ITEM_NOUNS}".split("|") for suffix in ("", "_id", "id")),
    *("timestamp", "time", "clicked", "date", "category", "title", "name", "description", "brand"),
    *("id", "price", "department", "genre", "genres", "tags", "seller", "author", "created_at", "country"),
)
UNNAMED_COLUMN_PREFIX = "column_"  # followed by the position, in a file with no header
