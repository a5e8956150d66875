"""Spark in processes of its own, on loopback: spark-submit, a standalone cluster, and a Connect server."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

from coldlift.store import jars, session

LOOPBACK_HOST, SPARK_HOME = "127.0.0.1", Path(pyspark.__file__).parent
REPOSITORY_ROOT, BIN_DIRECTORY = Path(__file__).parents[1], Path(sys.executable).parent


def find_free_port():
    with socket.create_server((LOOPBACK_HOST, 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_standalone_cluster(directory):
    """Start a master and two workers. Yield its spark-submit options, and the workers' process ids."""
    port = find_free_port()
    master = f"spark://{LOOPBACK_HOST}:{port}"
    roles = [["master.Master", "--port", str(port)]]
    for worker_index in (0, 1):
        roles.append(
            [
                "worker.Worker",
                "--cores",
                "1",
                "--memory",
                "2g",
                "--work-dir",
                directory / f"worker{worker_index}",
                master,
            ]
        )
    environment = _build_environment() | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    with ExitStack() as stack:
        log = stack.enter_context((directory / "cluster.log").open("w"))
        pids = []
        for role, *args in roles:
            command = [
                SPARK_HOME / "bin" / "spark-class",
                f"org.apache.spark.deploy.{role}",
                "--host",
                LOOPBACK_HOST,
            ]
            process = subprocess.Popen(
                [*command, "--webui-port", "0", *args], env=environment, stdout=log, stderr=log
            )
            pids.append(process.pid)
            stack.callback(process.wait)
            stack.callback(process.terminate)
        settings = {
            "spark.driver.host": LOOPBACK_HOST,
            "spark.executor.memory": "2g",
            "spark.pyspark.python": sys.executable,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
        }
        yield ["--master", master, *(f"--conf={key}={value}" for key, value in settings.items())], pids[1:]


@contextmanager
def start_connect_server(directory, is_small_data=False):
    """Start a Spark Connect server, and yield its address. `is_small_data` tunes it for a short run."""
    port = find_free_port()
    settings = {
        "spark.connect.grpc.binding.address": LOOPBACK_HOST,
        "spark.connect.grpc.binding.port": port,
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    }
    if is_small_data:
        settings |= session._LOCAL_SPARK_CONF | session._SMALL_DATA_SPARK_CONF
    command = [
        *_build_submit_command(include_delta_jars=True),
        *(f"--conf={key}={value}" for key, value in settings.items()),
    ]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with (directory / "connect.log").open("w") as log:
        server = subprocess.Popen(command, env=_build_environment(), cwd=directory, stdout=log, stderr=log)
    try:
        _wait_until_listening(server, port)  # a client would also wait, but with exponential backoff
        yield f"sc://{LOOPBACK_HOST}:{port}"
    finally:
        server.terminate()
        server.wait()


def submit_job(job, *args, include_delta_jars=True, options=(), cwd):
    command = [
        *_build_submit_command(include_delta_jars),
        *options,
        REPOSITORY_ROOT / "jobs" / f"{job}.py",
        *args,
    ]
    return subprocess.run(command, env=_build_environment(), cwd=cwd, capture_output=True, text=True)


def _wait_until_listening(server, port, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex((LOOPBACK_HOST, port)) == 0:
                return
        time.sleep(0.1)
    raise AssertionError(f"The Connect server is not listening on port {port}. See connect.log.")


def _build_submit_command(include_delta_jars):
    jar_options = ["--jars", ",".join(map(str, jars.resolve_delta_jars()))] * include_delta_jars
    return [
        SPARK_HOME / "bin" / "spark-submit",
        "--properties-file",
        REPOSITORY_ROOT / "conf" / "spark.conf",
        *jar_options,
    ]


def _build_environment():
    path = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {
        "PATH": path,
        "SPARK_HOME": str(SPARK_HOME),
        "SPARK_LOCAL_IP": LOOPBACK_HOST,
        "SPARK_SCALA_VERSION": "2.13",
    }
