"""Runs a suite, saving and printing its results."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lpn_benchmark import plots, results, tables
from lpn_benchmark.cases import BEST_PEER, Case, select
from lpn_benchmark.config import Config
from lpn_benchmark.processes import FAILED, WEIGHING, Record, launcher, merge
from lpn_benchmark.results import Results
from pointdata.files import atomic_write
from pointinfer.errors import RunError

Launch = Callable[..., Record]


def run(config: Config) -> None:
    """Measure and report. Raises RunError at the end if a case failed or answers disagreed."""
    cases = select(config, cuda=(config.device or "").startswith("cuda"))
    if config.list:
        print(*(case.name for case in cases), sep="\n")
        return
    with launcher(config, {}) as timer, launcher(config, WEIGHING) as weigher:
        document = _begin(config, timer("describe"))
        device = document["machine"]["device"]
        cases = select(config, cuda=device == "cuda")
        _save(config, document)
        for number, case in enumerate(cases, 1):
            began = time.monotonic()
            record = _measure(case, timer, weigher if device == "cpu" else None)
            document["cases"][case.name] = record
            _save(config, document)
            outcome = f"{results.outcome(record)} ({time.monotonic() - began:.0f} s)"
            print(f"[{number}/{len(cases)}] {case.name}: {outcome}", file=sys.stderr)
    print(tables.report(document))
    if config.plots is not None:
        plots.draw(Results([document]), config.plots)
    if wrong := [case.name for case in cases if results.is_wrong(document["cases"][case.name])]:
        raise RunError(f"failed, or disagreed with a peer: {', '.join(wrong)}")


def _begin(config: Config, described: Record) -> Record:
    if described["status"] != "ok":
        raise RunError(described["error"])
    document = {
        "format": results.FORMAT,
        "suite": config.suite,
        "quick": config.quick,
        "data": None if config.data is None else config.data.resolve().name,
        "machine": described["machine"],
    }
    if config.only is None or config.json is None or not config.json.exists():
        return document | {"cases": {}}
    earlier = results.load(config.json)
    was, now = _conditions(earlier), _conditions(document)
    if changes := [
        f"{name} is {was.get(name, 'absent')} there and {now.get(name, 'absent')} here"
        for name in was | now
        if was.get(name) != now.get(name)
    ]:
        raise RunError(f"cannot add to {config.json}: {'; '.join(changes)}. Choose another file.")
    return earlier


def _conditions(document: Record) -> Record:
    """All that the results in one file share."""
    flat = document | document["machine"] | document["machine"]["versions"]
    return {key: flat[key] for key in flat if key not in ("cases", "machine", "versions")}


def _measure(case: Case, timer: Launch, weigher: Launch | None) -> Record:
    record: Record = {"params": case.params, "seconds": {}, "bytes": {}, "agrees": {}}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        merge(record, timer("time_case", case, Path(folder)))
        for name in case.memory:
            name = results.best_peer(record) if name == BEST_PEER else name
            if weigher is not None and name in record["seconds"]:
                found = weigher("weigh_case", case, Path(folder), name)
                merge(
                    record, found if record["status"] == "ok" else {"bytes": found.get("bytes", {})}
                )
    running, error = record.pop("running", None), record.pop("error", None)
    if record["status"] != "ok" and running:
        record["detail"] = f"in {running}"
    if record["status"] == FAILED:
        print(error, file=sys.stderr)  # it may hold paths, so it is not saved
    return record


def _save(config: Config, document: Record) -> None:
    if config.json is not None:
        with atomic_write(config.json) as temporary:
            temporary.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
