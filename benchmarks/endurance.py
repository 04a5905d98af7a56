"""Memory and rate over one long run.

    python benchmarks/endurance.py OUT [--minutes 45] [FUZZ OPTION ...]

It prints a row for each five minutes. Memory is the proportional set size of all processes together. The rate is per
CPU-second, so that other work on the machine does not show in it.
"""

import argparse
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from statistics import mean

import numpy as np
import psutil

WINDOW = 300


def usage(parent: psutil.Process) -> tuple[float, float]:
    """Megabytes and CPU-seconds."""
    memory = cpu = 0.0
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            memory += process.memory_full_info().pss / 2**20
            cpu += sum(process.cpu_times()[:4])
    return memory, cpu


def listen(fuzzer: subprocess.Popen, beats: list[tuple[int, int]]) -> None:
    for line in fuzzer.stderr:
        if beat := re.match(r" *(\d+) s  running: ([\d,]+) cases", line):
            beats.append((int(beat[1]), int(beat[2].replace(",", ""))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out")
    parser.add_argument("--minutes", type=int, default=45)
    arguments, options = parser.parse_known_args()
    command = [sys.executable, "-m", "difftest", "fuzz", f"--time={arguments.minutes}m", "--out", arguments.out]
    began, beats, samples = time.monotonic(), [(0, 0)], []
    with subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as fuzzer:
        threading.Thread(target=listen, args=(fuzzer, beats), daemon=True).start()
        while time.monotonic() < began + 60 * arguments.minutes - 20 and fuzzer.poll() is None:
            samples.append((time.monotonic() - began, *usage(psutil.Process(fuzzer.pid))))
            time.sleep(5)
    times, _, cpu = zip(*samples)
    for start in range(0, int(times[-1]), WINDOW):
        ends = start, min(start + WINDOW, beats[-1][0])
        cases, seconds = (np.diff(np.interp(ends, *series))[0] for series in (zip(*beats), (times, cpu)))
        memory = mean(megabytes for at, megabytes, _ in samples if start <= at < start + WINDOW)
        print(f"from minute {start // 60}: {memory:.0f} MB, {cases / seconds:.1f} cases per CPU-second")
