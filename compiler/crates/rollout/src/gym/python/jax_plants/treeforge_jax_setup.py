"""Confines JAX to one CPU thread, since treeforge runs a worker for each core. It must precede any use of JAX."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["PJRT_NPROC"] = "1"

import jax

jax.config.update("jax_cpu_enable_async_dispatch", False)
