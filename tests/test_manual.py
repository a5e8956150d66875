"""The manual's examples, links, quoted messages and code references, checked against the code."""

import ast
import re
import shlex
from datetime import UTC, datetime
from functools import partial

import mlflow
import pytest
import typer.main

from cluster import REPOSITORY_ROOT
from coldlift import cli, serving

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]


def read_page(relative_path):
    return (DOCS_DIRECTORY / relative_path).read_text()


def run_examples(page_name):
    """Execute the page's Python blocks in one namespace, and return that namespace."""
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", read_page(page_name), re.DOTALL):
        exec(block, namespace)
    return namespace


def list_string_literals(source_path):
    """Return the module's string literals and the constant parts of its f-strings, without docstrings."""
    nodes = list(ast.walk(ast.parse(source_path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [value for value in constants if isinstance(value, str)]


@pytest.fixture
def demo_directory(config_path, monkeypatch):
    """Make the relative path `demo` a writable copy of the demo."""
    directory = config_path.parent.rename(config_path.parent.with_name("demo"))
    monkeypatch.chdir(directory.parent)


@pytest.mark.parametrize(("paper", "equation_count"), [("AliBoost", 25), ("Uniboost", 4)])
def test_each_equation_links_to_an_existing_function_and_test(paper, equation_count):
    table = read_page("method.md").split(f"### {paper} equations")[1].split("###")[0]
    rows = re.findall(r"\| (\d+) \|.*\[`(\w+)`\]\((.*?)\) \| \[(.*?)\]\((.*?)\)", table)
    assert {int(row[0]) for row in rows} == {*range(1, equation_count + 1)}
    for _, function_name, module_path, test_name, test_path in rows:
        assert re.search(rf"^(def|class) {function_name}\(", read_page(module_path), re.MULTILINE)
        assert f"def test_{test_name.replace(' ', '_')}(" in read_page(test_path)


@pytest.mark.parametrize(
    ("page_name", "header"),
    [("operations.md", "| The message contains |"), ("measuring.md", "| The headline contains |")],
)
def test_each_quoted_message_fragment_is_in_the_source(page_name, header):
    table_rows = read_page(page_name).split(header)[1].split("\n\n")[0].splitlines()[2:]
    fragments = [fragment for row in table_rows for fragment in re.findall("`(.*?)`", row.split("|")[1])]
    assert len(fragments) >= len(table_rows) > 5
    source_paths = (REPOSITORY_ROOT / "lib").rglob("*.py")
    literals = "\n".join(literal for path in source_paths for literal in list_string_literals(path))
    assert [fragment for fragment in fragments if fragment not in literals] == []


def test_each_command_line_example_is_accepted_by_its_command():
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"^(?:\$ )?coldlift (.*)", page.read_text(), re.MULTILINE)
    ]
    assert len(lines) > 20
    commands = typer.main.get_command(cli.app).commands
    for line in lines:
        name, *arguments = shlex.split(re.sub(r"[\[\]]", "", line), comments=True)
        if "--config" not in arguments:  # operations.md states it once for all of its commands
            arguments += ["--config", "FILE"]
        assert commands[name].make_context(name, arguments).args == []


def test_each_benchmark_command_names_an_existing_module():
    module_names = re.findall(r"python -m (\S+)", read_page("benchmarks.md"))
    assert len(module_names) > 5
    for module_name in module_names:
        path = REPOSITORY_ROOT.joinpath(*module_name.split("."))
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists()


def test_only_pages_whose_examples_are_tested_have_python_blocks():
    page_names = [page.name for page in PAGES if "```python" in page.read_text()]
    assert page_names == ["running.md", "serving.md", "simulation.md"]


def test_the_simulation_example_spends_the_boosts_that_it_observes():
    namespace = run_examples("simulation.md")
    trials, events = namespace["trials"], namespace["engine"].read_table("events")
    boost_counts = events.query("channel == 'boost'")["item_id"].value_counts().to_dict()
    assert sorted(boost_counts) == ["20", "21", "22", "23", "24"]
    assert trials.set_index("item_id")["spent"].to_dict() == boost_counts


def test_the_serving_examples_deliver_and_blend(demo_directory, monkeypatch):
    now = datetime(2026, 3, 8, 12, tzinfo=UTC)  # the `clock` that the page suggests
    monkeypatch.setattr(serving, "Booster", partial(serving.Booster, refresh_seconds=None, clock=lambda: now))
    namespace = run_examples("serving.md")
    assert namespace["decision"].delivered
    assert len(namespace["blend"].shown) == 2
    assert namespace["blend"].unboosted is None
    assert len(namespace["rows"]) == 3


@pytest.mark.slow
def test_the_running_examples_publish_a_day_and_call_its_model(spark, demo_directory):
    try:
        namespace = run_examples("running.md")
    finally:
        mlflow.set_tracking_uri(None)
    assert [result.status for result in namespace["results"]] == ["complete"]
    assert len(namespace["rows"]) == 1


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_link_has_an_existing_target(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
