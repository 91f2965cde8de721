"""Schemas and framings as the plain JSON values that a run stores."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pointdata.datasets.base import Framing, Schema
from pointdata.datasets.columns import ColumnFraming
from pointdata.datasets.scans.framing import ScanFraming
from pointdata.datasets.shapes import ShapeFraming
from pointdata.errors import DataError

FRAMINGS: dict[str, type[Framing]] = {
    cls.kind: cls for cls in (ShapeFraming, ColumnFraming, ScanFraming)
}


def schema_to_dict(schema: Schema) -> dict[str, Any]:
    """Categories become a list of pairs, since their order is their index and must survive."""
    return _nested({**asdict(schema), "categories": list(schema.categories.items())}, list)


def schema_from_dict(stored: Mapping[str, Any]) -> Schema:
    values = _nested(dict(stored), tuple)
    try:
        values["categories"] = dict(values.get("categories", ()))
    except (TypeError, ValueError) as error:
        raise DataError(f"The stored categories are not valid: {error}") from error
    return _build(Schema, values)


def framing_to_dict(framing: Framing) -> dict[str, Any]:
    return {"kind": framing.kind, **_nested(asdict(framing), list)}  # type: ignore[call-overload]


def framing_from_dict(stored: Mapping[str, Any]) -> Framing:
    values = _nested(dict(stored), tuple)
    kind = values.pop("kind", None)
    if kind not in FRAMINGS:
        raise DataError(f"Unknown framing {kind!r}; this version knows {', '.join(FRAMINGS)}.")
    return _build(FRAMINGS[kind], values)


def _build[T](cls: type[T], values: dict[str, Any]) -> T:
    try:
        return cls(**values)
    except TypeError as error:
        raise DataError(f"The stored {cls.__name__} is not valid: {error}") from error


def _nested(value: Any, sequence: type) -> Any:
    """`value` with every list and tuple in it turned into a `sequence`."""
    if isinstance(value, dict):
        return {key: _nested(item, sequence) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return sequence(_nested(item, sequence) for item in value)
    return value
