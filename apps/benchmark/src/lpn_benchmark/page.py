"""Fills the marked parts of docs/benchmarks.md, and its pictures, from docs/benchmarks/*.json."""

import re
from collections import defaultdict
from pathlib import Path

from lpn_benchmark import plots, tables
from lpn_benchmark.results import Record, Results, load
from lpn_benchmark.targets import targets
from pointdata.files import atomic_write
from pointinfer.errors import RunError

PAGE = "benchmarks.md"
MARKED = re.compile(r"(<!-- begin (\w+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def render(docs: Path) -> str:
    """The page as it should be."""
    documents = _documents(docs)
    parts: dict[str, list[str]] = defaultdict(list)
    # A GPU's targets are set on real shapes, so these results replace those on generated ones.
    real = [d for d in documents if d["data"] is not None and d["machine"]["device"] == "cuda"]
    for results in _by_device([*_generated(documents), *real]):
        heading = f"On {results.machine['name']}:"
        parts["targets"] += [heading, tables.verdicts(targets(results))]
    for document in documents:
        parts[document["suite"]].append(tables.suite(document))
        if document["data"] is None:
            for name, file in plots.available(Results([document])).items():
                parts[document["suite"]].append(f"![{name.replace('-', ' ')}](images/{file})")

    def fill(marked: re.Match[str]) -> str:
        body = "\n\n".join(parts[marked[2]]) or "Not measured."
        return f"{marked[1]}\n{body}\n\n{marked[3]}"

    return MARKED.sub(fill, (docs / PAGE).read_text(encoding="utf-8"))


def regenerate(docs: Path) -> None:
    text = render(docs)
    for results in _by_device(_generated(_documents(docs))):
        plots.draw(results, docs / "images")
    with atomic_write(docs / PAGE) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def _documents(docs: Path) -> list[Record]:
    documents = []
    seen: dict[tuple[str, ...], Path] = {}
    for path in sorted((docs / "benchmarks").glob("*.json")):
        documents.append(document := load(path))
        if document["quick"]:
            raise RunError(f"{path} comes from --quick, whose figures mean nothing")
        key = document["suite"], document["machine"]["device"], document["data"]
        if (other := seen.setdefault(key, path)) != path:
            raise RunError(f"{path} and {other} hold the same suite, device and data: keep one")
    return documents


def _generated(documents: list[Record]) -> list[Record]:
    return [document for document in documents if document["data"] is None]


def _by_device(documents: list[Record]) -> list[Results]:
    groups = defaultdict(list)
    for document in documents:
        groups[document["machine"]["device"]].append(document)
    return [Results(groups[device]) for device in sorted(groups)]
