"""Results as Markdown tables, for the terminal and the docs alike."""

import math
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from lpn_benchmark import published
from lpn_benchmark.cases import OURS
from lpn_benchmark.results import MIB, Record, Results, best_peer, outcome
from lpn_benchmark.targets import Target, targets


def report(document: Record) -> str:
    """All that one run has to say."""
    if document["quick"]:
        return f"{suite(document)}\n\nThese inputs were tiny: the figures mean nothing."
    judged = [target for target in targets(Results([document])) if not math.isnan(target.value)]
    return "\n\n".join([suite(document), *([verdicts(judged)] if judged else [])])


def suite(document: Record) -> str:
    results = Results([document])
    table = {"models": _networks, "paper": _paper}.get(document["suite"], _peers)(results)
    data = "generated clouds" if document["data"] is None else f"clouds from `{document['data']}`"
    return f"{_machine(results.machine)}; {data}.\n\n{table}"


def verdicts(judged: Iterable[Target]) -> str:
    rows = [(t.work, _number(t.value, t.unit), _number(t.limit, t.unit), t.verdict) for t in judged]
    return _table(rows, ("Work", "Measured", "At most", "Target"))


def _table(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    return tabulate(list(rows), headers, tablefmt="github", disable_numparse=True)


def _number(value: float, unit: str = "") -> str:
    """Three digits, or the whole number."""
    if math.isnan(value):
        return "-"
    sign = "+" if unit == "%" else ""
    return f"{value:{sign},.0f}{unit}" if abs(value) >= 100 else f"{value:{sign}.3g}{unit}"


def _time(record: Record, contender: str) -> str:
    """Milliseconds, and the distance between the quartiles."""
    if (time := record["seconds"].get(contender)) is None:
        return "-"
    spread = f"{(time['high'] - time['low']) / time['median']:.0%}" if time["runs"] > 1 else "once"
    return f"{_number(1000 * time['median'])} ({spread})"


def _memory(record: Record, contender: str) -> str:
    return _number(record["bytes"].get(contender, math.nan) / MIB)


def _note(record: Record) -> str:
    if outcome(record) != "ok":
        return outcome(record)
    return "agree" if record["agrees"] else ""


def _machine(machine: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    host = (
        f"{machine['threads']} thread(s), {machine['memory'] / 2**30:.0f} GiB, {machine['system']}"
    )
    return f"{machine['name']} ({machine['device']}), {host}; {versions}"


def _peers(results: Results) -> str:
    rows = []
    for name, record in results.cases.items():
        best = best_peer(record)
        # Of fpsample's tree heights, only the best is shown.
        others = [n for n in record["seconds"] if n not in (OURS, best) and "h=" not in n]
        memory = [f"{n} {_memory(record, n)}" for n in record["bytes"]]
        rows.append((
            name,
            _time(record, OURS),
            f"{best} {_time(record, best)}" if best else "-",
            _number(results.against_peer(name), "x"),
            "; ".join(f"{other} {_time(record, other)}" for other in others),
            "; ".join(memory),
            _note(record),
        ))  # fmt: skip
    headers = "Case", "Ours, ms", "Best peer, ms", "Ours / peer", "Others, ms", "MiB", "Answers"
    return _table(rows, headers)


def _networks(results: Results) -> str:
    rows, floor = [], ""
    for name, record in results.cases.items():
        batch, points = record["params"]["batch"], record["params"]["points"]
        for mode in ("", " bf16", " bf16 graph", " reference"):
            timed = f"inference{mode}", f"step{mode}"
            if not mode or timed[0] in record["seconds"]:
                rates = " / ".join(_number(1000 * batch / results.ms(name, t)) for t in timed)
                times = [_time(record, contender) for contender in timed]
                cells = *times, rates, _memory(record, timed[1]), _note(record)
                rows.append((name + mode, f"{batch} x {points:,}", *cells))
        if "mm" in record["seconds"]:
            rate = 2 * record["params"]["mm"] ** 3 / results.ms(name, "mm") / 1e6
            floor = f"\n\n`torch.mm` ran at {_number(rate)} GFLOP/s."
    headers = "Case", "Input", "Inference, ms", "Step, ms", "Shapes/s of each", "Step, MiB", ""
    return _table(rows, headers) + floor


def _paper(results: Results) -> str:
    changes = []
    for pair, figures in published.CHANGES.items():
        ours = [results.change(*pair, timed) for timed in (None, "inference", "backward", "step")]
        if not all(map(math.isnan, ours)):
            cells = [f"{_number(a, '%')} [{b:+}%]" for a, b in zip(ours, figures, strict=False)]
            changes.append((" / ".join(pair), *cells, _number(ours[3], "%")))
    table_4 = {f"shapenet/{model}": row for model, row in published.TABLE_4.items()}
    table_5 = {
        f"{data}/{model}": row[column]
        for column, data in enumerate(published.WORKLOADS)
        for model, row in published.TABLE_5.items()
    }
    parts = [
        f"The paper's figures are in square brackets. {published.ASSUMPTIONS}",
        "Table 1, and the changes within Tables 4 and 5, on ShapeNet-Part:",
        _table(changes, ("Pair", "Memory", "Inference", "Backward", "Step")),
        *("Table 4:", _beside(results, table_4), "Table 5:", _beside(results, table_5)),
    ]
    if results.machine["device"] == "cuda":
        parts += ["In each precision:", _networks(results)]
    return "\n\n".join(parts)


def _beside(results: Results, figures: dict[str, tuple[float, int, int]]) -> str:
    rows = []
    for name, (memory, inference, backward) in figures.items():
        if (record := results.cases.get(name)) is not None:
            rows.append((
                name,
                f"{record['params']['batch']} x {record['params']['points']:,}",
                f"{_number(results.mib(name) * MIB / 1e9)} [{memory:.2f}]",
                f"{_time(record, 'inference')} [{inference}]",
                f"{_time(record, 'backward')} [{backward}]",
                _note(record),
            ))  # fmt: skip
    return _table(rows, ("Case", "Input", "Memory, GB", "Inference, ms", "Backward, ms", ""))
