"""Networks and blocks, by name."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from torch import nn

from lean_blocks import ConvPN

_models: dict[str, Callable[..., nn.Module]] = {}
_blocks: dict[str, Callable[..., nn.Module]] = {"ConvPN": ConvPN}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """What every network is told about its data. Subclasses add fields that JSON can hold."""

    num_classes: int
    in_channels: int = 0
    num_categories: int = 0

    def require_positive(self, *names: str) -> None:
        """Refuse these fields unless every number in them, however nested, is above 0."""
        for name in names:
            if not _is_positive(value := getattr(self, name)):
                raise ValueError(f"{name} must be above 0, not {value}")


def _is_positive(value: Any) -> bool:
    return all(map(_is_positive, value)) if isinstance(value, tuple | list) else value > 0


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    """Refuse a name that is not among `known`, suggesting the nearest."""
    if name not in known:
        nearest = difflib.get_close_matches(str(name), list(known), n=1)
        hint = f"did you mean {nearest[0]!r}? " if nearest else ""
        raise ValueError(f"unknown {kind} {name!r}; {hint}choose from {', '.join(sorted(known))}")


def _register[Factory: Callable[..., nn.Module]](
    table: dict[str, Callable[..., nn.Module]], factory: Factory
) -> Factory:
    earlier = table.get(factory.__name__)
    if earlier is not None and earlier.__module__ != factory.__module__:
        raise ValueError(f"{factory.__name__!r} is already registered by {earlier.__module__}")
    table[factory.__name__] = factory
    return factory


def register_model[Factory: Callable[..., nn.Module]](factory: Factory) -> Factory:
    """Register a function or class under its own name, for `create_model` and the commands.

    It is called with the keywords `num_classes`, `in_channels` and `num_categories`, and any fields
    that the user sets. The network it returns must take the call that `Segmenter` documents, most
    easily by subclassing it.
    """
    return _register(_models, factory)


def register_block[Factory: Callable[..., nn.Module]](factory: Factory) -> Factory:
    """Register a module class under its own name, for the `block` field of `lpn` and `deep_lpn`.

    It is built as `Block(channels)` and called as `block(features, pos, neighbors, lengths)`, with
    `features` (B, N, C), `pos` (B, N, 3), `neighbors.index` (B, N, K), in which -1 is an empty
    slot, and `lengths` (B,) or None. It returns (B, N, C), its residual included. Only a
    strided network also passes the keyword `centers`; see `lean_blocks.ConvPN`.
    """
    return _register(_blocks, factory)


def find_block(name: str) -> Callable[..., nn.Module]:
    require_known("block", name, _blocks)
    return _blocks[name]


def list_models() -> list[str]:
    """The names that `create_model` accepts."""
    return sorted(_models)


def create_model(
    name: str, num_classes: int, in_channels: int = 0, num_categories: int = 0, **fields: Any
) -> nn.Module:
    """Build a registered network with fresh weights.

    Args:
        name: One of `list_models()`.
        num_classes: Logits for each point.
        in_channels: Features for each point, beside its position.
        num_categories: Object categories that the network is told, or 0.
        **fields: Any fields of the network's config, such as `xlinks=None`.
    """
    require_known("model", name, _models)
    if num_classes < 1 or in_channels < 0 or num_categories < 0:
        raise ValueError(
            "num_classes must be positive, in_channels and num_categories not negative"
        )
    parameters = inspect.signature(_models[name]).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for field in fields:
            require_known("model field", field, parameters)
    model = _models[name](
        num_classes=num_classes, in_channels=in_channels, num_categories=num_categories, **fields
    )
    model._given_fields = fields  # type: ignore[assignment]
    return model


def model_fields(model: nn.Module) -> dict[str, Any]:
    """The fields that make `create_model` build this network again, defaults included."""
    config = getattr(model, "config", None)
    if not isinstance(config, ModelConfig):
        return dict(getattr(model, "_given_fields", {}))
    about_data = {field.name for field in dataclasses.fields(ModelConfig)}
    return {key: value for key, value in vars(config).items() if key not in about_data}


def configure[Config: ModelConfig](kind: type[Config], **fields: Any) -> Config:
    """Build a config from JSON values, refusing a misspelt field or a value of the wrong type."""
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    for name, value in fields.items():
        require_known("model field", name, types)
        try:
            fields[name] = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise ValueError(f"model field {name} cannot be {value!r}: {error}") from None
    return kind(**fields)
