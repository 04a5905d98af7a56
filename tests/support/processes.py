"""Helpers for tests that start, kill and count fuzzing runs."""

import time

import psutil

FUZZ = ("fuzz", "--targets=chip,litert-ref", "--profile=ordinary", "--ops=pad,relu,add", "--seed=1", "--no-feedback")


def counts(result):
    statuses = {name: (t["passed"], t["failed"], t["unsupported"]) for name, t in result["targets"].items()}
    return result["cases"], result["mean_ops"], statuses, sum(finding["hits"] for finding in result["findings"])


def survivors(processes):
    deadline = time.monotonic() + 20
    while (alive := [p for p in processes if _lives(p)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
