"""Run the CUDA tests and benchmarks within a time limit, and write their JSON.

    python scripts/gpu_check.py [--out FOLDER] [--minutes 8]

It needs a source checkout, the packages' dependencies and those of the tests. Nothing of this
project need be installed. A stage that runs out of time is stopped, and keeps what it has saved.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
TESTS = ["tests/gpu", "tests/pointops_core", "tests/lean_blocks", "tests/pointnets"]
SHARES = {"tests": 4, "models": 2, "ops": 1, "io": 1, "paper": 3}  # time left is handed on
MARGIN_SECONDS = 10


def command(stage: str, options: argparse.Namespace) -> list[str]:
    if stage == "tests":
        report = f"--junitxml={options.out / 'tests.xml'}"
        return ["-m", "pytest", "-q", "--maxprocesses=8", "--dist=worksteal", report, *TESTS]
    saved = options.out / f"{stage}-{options.device.partition(':')[0]}.json"
    flags = ["--device", options.device, "--json", str(saved), "--seconds", "0.1"]
    if stage == "io":  # its other cases do not depend on the device
        flags += ["--only", "^(train|label|epoch)/"]
    return ["apps/benchmark", stage, *flags, *(["--quick"] if options.quick else [])]


def run(arguments: list[str], seconds: float) -> str:
    """Run Python on the checkout's sources, and say how it ended."""
    sources = [*map(str, sorted(ROOT.glob("*/*/src"))), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sources))}
    process = psutil.Popen([sys.executable, *arguments], cwd=ROOT, env=environment)
    try:
        return "failed" if process.wait(max(seconds, 0)) else "passed"
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for started in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                started.kill()
        process.wait()
        return "out of time"


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), help="results folder")
    parser.add_argument("--minutes", type=float, default=8, help="time for all stages")
    parser.add_argument("--stages", nargs="+", choices=SHARES, default=list(SHARES))
    parser.add_argument("--device", default="cuda", help="cpu rehearses this script without a GPU")
    parser.add_argument("--quick", action="store_true", help="benchmark tiny inputs")
    options = parser.parse_args()
    options.out = options.out.resolve()
    # Without a GPU the tests would pass in Triton's interpreter, and prove nothing about one.
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if options.device != "cpu" and run(["-c", probe], 60) != "passed":
        parser.exit(1, "gpu_check: error: torch finds no CUDA device\n")
    options.out.mkdir(parents=True, exist_ok=True)
    deadline, outcomes = began + 60 * options.minutes - MARGIN_SECONDS, {}
    for number, stage in enumerate(options.stages):
        share = SHARES[stage] / sum(SHARES[later] for later in options.stages[number:])
        outcomes[stage] = run(command(stage, options), share * (deadline - time.monotonic()))
        summary = json.dumps({"device": options.device, "stages": outcomes}, indent=1)
        (options.out / "summary.json").write_text(summary + "\n", encoding="utf-8")
    print(*(f"{stage}: {outcome}" for stage, outcome in outcomes.items()), sep="\n")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    raise SystemExit(main())
