"""One Spark session per process, and one warehouse: the demo's three days. A test that writes uses a copy."""

import fcntl
import os
import shutil

import cloudpickle
import pytest
from hypothesis import settings

from coldlift import demo, pipeline
from coldlift.config import load
from coldlift.store import session

settings.register_profile("coldlift", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("coldlift")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    demo.enable_compilation_cache(str(tmp_path_factory.mktemp("compiled")))


@pytest.fixture(scope="session")
def spark():
    spark = session.get(brief=True)
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    return spark


@pytest.fixture(scope="session")
def demo_run(spark, tmp_path_factory):
    """The first pytest-xdist worker to need the demo runs it, and the others load its result."""
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    result_path = directory / "demo.pickle"
    with (directory / "demo.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not result_path.exists():
            config = demo.prepare_demo(directory / "demo")
            engine = demo.generate_demo_inputs(config)
            results = pipeline.run(config, demo.RUN_DATES[0], demo.RUN_DATES[-1], spark=spark)
            result_path.write_bytes(cloudpickle.dumps((config, engine, results)))
    return cloudpickle.loads(result_path.read_bytes())


@pytest.fixture(scope="session")
def config(demo_run):
    """The demo's config. Requesting it runs the demo's days on Spark."""
    return demo_run[0]


@pytest.fixture(scope="session")
def demo_engine(demo_run):
    """The in-memory engine that served the demo's simulated traffic."""
    return demo_run[1]


@pytest.fixture(scope="session")
def demo_results(demo_run):
    return demo_run[2]


@pytest.fixture(scope="session")
def demo_dates():
    return demo.RUN_DATES


@pytest.fixture
def config_path(config, tmp_path):
    """The config file in a writable copy of the demo's directory."""
    shutil.copytree(config.warehouse.removesuffix("warehouse"), tmp_path / "copy")
    return tmp_path / "copy" / "coldlift.yaml"


@pytest.fixture
def load_config(config_path):
    """A function that loads the config of that copy, with overrides."""
    return lambda *overrides: load(config_path, overrides)
