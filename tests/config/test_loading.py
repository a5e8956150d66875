"""Loading and validating a config file, with overrides."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from coldlift.config import load
from coldlift.errors import ConfigError

MINIMAL_CONFIG = """\
warehouse: ./warehouse
inputs:
  events: {path: logs/, format: parquet}
  items: {table: main.shop.items}
"""
ALIAS_BOMB = "[&a0 [x], " + ", ".join(f"&a{depth + 1} [{f'*a{depth}, ' * 9}]" for depth in range(10)) + "]"


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "coldlift.yaml").write_text(MINIMAL_CONFIG)
    return tmp_path / "coldlift.yaml"


def test_relative_paths_resolve_against_the_config_directory(config_file):
    config = load(config_file, ["tracking.uri=sqlite:///runs.db"])
    assert config.tracking.uri == f"sqlite:///{config_file.parent}/runs.db"
    assert config.warehouse == str(config_file.parent / "warehouse")
    assert config.inputs.events.path == str(config_file.parent / "logs")


def test_overrides_are_converted_like_file_values(config_file):
    stages = load(
        config_file, ["stages.days=2", "stages.capacity_share=null", "stages.budgets=[1, 2, 3]"]
    ).stages
    assert (stages.days, stages.capacity_share, stages.budgets) == (2, None, (1, 2, 3))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.dayz=2", "stages.dayz: unknown key"),
        ("stages.days=0", "stages.days: Input should be greater than 0"),
        ("stages.budgets=[500, 100, 2500]", "stages.budgets: must rise"),
        ("stages.gammas=[1.0, 1.2, 1.3]", "stages.gammas.0: Input should be greater than 1"),
        ("stages.budgets=[100, 500]", "2 budgets need 2 gammas and 1 cutoffs"),
        ("timezone=Mars/Olympus", "timezone: must be a zone name"),
        ("blend.anchor=like", "blend.anchor: 'like' is not one of click"),
        ("inputs.events.columns.itemid=x", "inputs.events: columns.itemid is not one of"),
        ("inputs.items.path=items.csv", "inputs.items: give either path or table"),
        ("potentials.sample_users=1000000", "potentials.sample_users: Input should be less than"),
        ("model.foundation=wide", "model.foundation: must be deepfm, din, two_tower, or your own ranker"),
        ("model.foundation={uri: x}", "model.foundation.mlflow: required"),
        ("model.foundation={mlflow: 'ftp://me:pw@host/m'}", "give its credentials in the environment$"),
        ("blend.plans=[{name: ads, bias: 1}]", "blend.plans.0: ads needs a where"),
        ("blend.plans=[{name: ads, where: x}]", "ads needs a target_share, or a weight or a bias"),
        ("blend.plans=[{name: ads, where: x, target_share: 8}]", "target_share: Input should be less than 1"),
        ("blend.plans=[{name: ads, where: x, target_share: 0.1}]", "give inputs.blend_log"),
        ("blend.plans=[{name: ads, where: x, target_share: 0.1, bias: 0}]", "leave one of them out"),
        ("blend.plans=[{name: ads, where: x, weight: -2}]", "weight: Input should be greater than or equal"),
        (
            "blend.plans=[{name: a, where: x, bias: 1, start: 2024-02-02, end: 2024-02-01}]",
            "before it starts",
        ),
        ("blend.plans=[{name: a, where: x, bias: 1, end: 0}]", "blend.plans.0.end: Invalid isoformat"),
        ("blend.plans=[{name: a@b, where: x, bias: 1}]", "name: must be up to 60 letters"),
        ("blend.plans=[{name: cold_start, target_share: 0.1}]", "takes only weight and bias"),
        ("blend.plans=[{name: cold_start}, {name: cold_start}]", "two plans are named cold_start"),
        (f"blend.plans=[{'{name: cold_start},' * 33}]", "there are 33 plans, and at most 32"),
        ("stages.days", "needs a key and a value"),
        ("stages.capacity_share=", "stages.capacity_share has no value"),
        ("stages.eligible=' '", "stages.eligible: must not be blank"),
        ("stages.days=1000000", "stages.days: Input should be less than or equal to 365"),
        (f"stages.budgets=[1, 2, {10**20}]", "stages.budgets.2: Input should be less than"),
        ("bidding.top_k=99999999999", "bidding.top_k: Input should be less than"),
    ],
)
def test_an_invalid_override_error_names_the_key(config_file, override, message):
    with pytest.raises(ConfigError, match=message):
        load(config_file, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_CONFIG + "warehouse: other\n", "line 5: warehouse appears twice"),
        (MINIMAL_CONFIG + "stages:\n  capacity_share:\n", "line 6: stages.capacity_share has no value"),
        (
            MINIMAL_CONFIG + "stages: {capacity_share: yes}",
            "stages.capacity_share: Input should be a valid number",
        ),
        (MINIMAL_CONFIG + "stages: {days: !!int 3}", "stages.days has a YAML tag"),
        (MINIMAL_CONFIG + "stages: &self {budgets: *self}", "stages.budgets is nested more than 16 levels"),
        (MINIMAL_CONFIG + "blend: {plans: [{name: a, end: 2027-02-29}]}", "blend.plans.0.end: day"),
        pytest.param(
            MINIMAL_CONFIG + "title: " + "[" * 2000 + "]" * 2000, "more than 16 levels", id="brackets"
        ),
        pytest.param(
            MINIMAL_CONFIG + f"title: {ALIAS_BOMB}", "title expands the config beyond 20,000", id="aliases"
        ),
        pytest.param(MINIMAL_CONFIG + "#" * 2**18, "larger than 256 KiB", id="size"),
        ("warehouse: w\n\tinputs: x", "line 2 is not valid YAML"),
        ("", "must hold keys"),
        ("warehouse: w", "inputs: required"),
    ],
)
def test_an_invalid_file_error_names_the_problem(config_file, text, message):
    config_file.write_text(text)
    with pytest.raises(ConfigError, match=message):
        load(config_file)


def test_yaml_scalars_have_no_implicit_types(config_file):
    settings = "stages: {budgets: [0100, 0500, 2500], shadow: yes}\nexperiment: {name: 2027.10}\ntitle: no"
    config_file.write_text(MINIMAL_CONFIG + settings)
    config = load(config_file)
    assert (config.stages.budgets, config.stages.shadow) == ((100, 500, 2500), True)
    assert (config.experiment.name, config.title) == ("2027.10", "no")


@pytest.mark.parametrize("value", ["Shop: EU", "'a' = tag AND shelf != 'aisle #4'", "!new", "*", "010"])
def test_an_override_that_is_not_a_list_a_mapping_or_quoted_is_literal_text(config_file, value):
    assert load(config_file, [f"title={value}"]).title == value


def test_an_override_can_index_a_list(config_file):
    plans = "blend.plans=[{name: a, where: x, bias: 1}]"
    assert load(config_file, [plans, "blend.plans.0.bias=2"]).blend.plans[0].bias == 2
    with pytest.raises(ConfigError, match="1 is not an index into a list of 1"):
        load(config_file, [plans, "blend.plans.1.bias=2"])


def test_an_alias_is_a_copy_and_can_be_merged(config_file):
    inputs = "{events: &csv {path: e, format: csv}, users: *csv, items: {<<: *csv, path: i}}"
    config_file.write_text(f"warehouse: w\ninputs: {inputs}")
    sources = load(config_file, ["inputs.users.path=u"]).inputs
    assert [Path(source.path).name for source in (sources.events, sources.users, sources.items)] == [*"eui"]


@pytest.mark.parametrize(
    ("warehouse", "events", "is_rejected"),
    [
        ("data", "data/events", True),
        ("data/", "./data", True),
        ("logs/warehouse", "logs", True),
        ("link", "data/events", True),
        ("data", "d*/events", True),
        ("data", "{logs,data}/events", True),
        ("file://DIRECTORY/data", "data/events", True),
        ("s3://bucket/data", "s3a://bucket/data/events/", True),
        ("data", "d{a,b}ta/" + "{a,b}" * 40, True),
        ("data", "data2/events", False),
        ("data", "~no_such_user/events", False),
        ("data", "*.parquet", False),
        ("s3://bucket/data", "s3://other/data/events", False),
        ("abfss://one@account/data", "abfss://two@account/data", False),
    ],
)
def test_a_warehouse_that_overlaps_an_input_is_rejected(config_file, warehouse, events, is_rejected):
    (config_file.parent / "link").symlink_to("data")
    overrides = [
        f"warehouse={warehouse.replace('DIRECTORY', str(config_file.parent))}",
        f"inputs.events.path={events}",
    ]
    with pytest.raises(ConfigError, match=r"overlaps inputs\.events\.path") if is_rejected else nullcontext():
        assert load(config_file, overrides).inputs.events.path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_with_a_bom_and_crlf_gives_the_same_config(config_file, encoding):
    expected = load(config_file)
    config_file.write_text(MINIMAL_CONFIG, encoding=encoding, newline="\r\n")
    assert load(config_file) == expected


def test_the_hash_depends_on_values_and_not_on_explicit_defaults(config_file):
    assert load(config_file).hash == load(config_file, ["seed=0"]).hash != load(config_file, ["seed=1"]).hash


def test_the_redacted_settings_contain_no_credentials(config_file):
    secrets = [
        "tracking.uri=postgresql://me:hunter2@db/mlflow?token=hunter2",
        "inputs.events.options.key=hunter2",
    ]
    redacted = load(config_file, secrets).to_redacted_dict()
    assert redacted["tracking"]["uri"] == "postgresql://db/mlflow"
    assert "hunter2" not in str(redacted)


@pytest.mark.parametrize("name", ["kuairand", "movietweetings"])
def test_the_example_configs_load_in_shadow_mode(name):
    assert load(Path(__file__).parents[2] / "conf" / f"{name}.yaml").stages.shadow
