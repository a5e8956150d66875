"""The cold predictor (AliBoost 3.3) in JAX: a foundation, and a head stacked on it."""

import os

# Spark starts a Python worker for each core, so a worker must use one thread.
if "PYTHON_WORKER_FACTORY_SECRET" in os.environ:
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU's memory
