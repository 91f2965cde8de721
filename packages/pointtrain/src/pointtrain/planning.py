"""From a user's config to the spec of a new run, or to a stored run that it may continue."""

import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pointnets
from pointdata.datasets import DataOptions, Dataset, ScanFraming, open_dataset
from pointdata.datasets.scans.dataset import Scans
from pointinfer.errors import RunError
from pointinfer.run import build_model
from pointinfer.spec import DataSpec, EvaluationSpec, ModelSpec, RunSpec, TrainingSpec
from pointtrain.config import BUDGETS, TrainConfig, model_fields
from pointtrain.mixing import MOST_STRETCH, can_simulate
from pointtrain.recipes import (
    DATA_OPTIONS,
    DEFAULT_MODEL,
    DEFAULT_RECIPE,
    UPRIGHT,
    Settings,
    apart_from_data,
    overrides,
    recipe_fields,
    recipe_settings,
    scene_fields,
    useful_steps,
)

# These decide how the work is done, so a resumed run may change them, as it may its devices.
_ADJUSTABLE = ("accumulate",)
# Evaluation reports its own votes and checkpoint.
_NO_DEPARTURE = (*BUDGETS, "votes", "checkpoint", "sync_norm", "precision")


def check_model(config: TrainConfig) -> None:
    """Refuse a misspelt network or field before any data is read."""
    fields = apart_from_data(model_fields(config.model_options))
    build_model(ModelSpec(config.model or DEFAULT_MODEL, 2, 3, 0, fields))


def open_data(config: TrainConfig, stored: RunSpec | None) -> Dataset:
    """The data set of a new run, or of the `stored` run, which may have moved to `config.data`."""
    if stored is None:
        return open_dataset(config.data, _data_options(config), config.seed or 0)
    path = config.data or stored.data.path
    dataset = open_dataset(path, DataOptions(**stored.data.options), stored.data.seed)
    if change := stored.data.change_in(dataset):
        raise RunError(f"cannot resume on changed data: in {path or 'the demo shapes'}, {change}")
    return dataset


def plan(config: TrainConfig, dataset: Dataset, plugins: list[str]) -> RunSpec:
    """The spec of a new run. With a budget in minutes, its step count is only an upper bound."""
    name, recipe = config.model or DEFAULT_MODEL, config.recipe or DEFAULT_RECIPE
    settings = recipe_settings(recipe, name, dataset.kind)
    model = _model_spec(config, settings, dataset)
    upright = recipe == "modern" and model.fields.get("upright")
    if upright and config.init is None:
        settings = replace(settings, **UPRIGHT)
    settings = replace(settings, **overrides(config))
    if settings.part_loss and not dataset.schema.categories:
        raise RunError(f"--part-loss is for shapes with categories, not {dataset.kind}")
    dataset.split("train")
    data = DataSpec(
        kind=dataset.kind,
        path=_absolute(config.data),
        options=asdict(_data_options(config)),
        seed=config.seed or 0,
        fingerprint=dataset.fingerprint(),
        trained_on=[split for split in settings.train_on.split("+") if split in dataset.splits],
        split_origin=dataset.split_origin,
        splits=dataset.splits,
        provenance=dataset.provenance(),
    )
    steps_per_epoch = -(-len(dataset.epoch(data.trained())) // settings.batch_size)
    steps = _budgeted_steps(settings, steps_per_epoch)
    fixed_length = config.steps or config.epochs
    if upright and isinstance(dataset, Scans) and not fixed_length:
        if config.simulate is None and config.minutes and config.init is None:
            settings = replace(settings, simulate=can_simulate(dataset, data.trained()))
        useful = useful_steps(dataset.crops(data.trained()), settings.batch_size)
        steps = min(steps, useful * (MOST_STRETCH if settings.simulate else 1))
    departures = _departures(config, settings, model, dataset.kind)
    return RunSpec(
        model=model,
        plugins=plugins,
        training=TrainingSpec(
            recipe=recipe,
            seed=config.seed or 0,
            steps=steps,
            steps_per_epoch=steps_per_epoch,
            paper_epochs=recipe_settings("paper", name, dataset.kind).epochs or 0,
            departures=departures,
            settings=asdict(settings),
        ),
        evaluation=EvaluationSpec(
            settings.votes,
            settings.protocol,
            settings.checkpoint if data.held_out("val") else "last",
        ),
        framing=dataset.framing,
        schema=dataset.schema,
        data=data,
    )


def continued(config: TrainConfig, stored: RunSpec) -> RunSpec:
    """The `stored` spec as `config` continues it. Any setting it contradicts is refused by name."""
    given = {name: value for name, value in overrides(config).items() if value is not None}
    adjusted = {name: given.pop(name) for name in _ADJUSTABLE if name in given}
    training = stored.training
    identity = {"model": stored.model.name, "recipe": training.recipe, "seed": training.seed}
    named = {name: getattr(config, name) for name in identity if getattr(config, name) is not None}
    differences = [
        f"{name} is {was.get(name)} in the run, not {value}"
        for wanted, was in (
            (named, identity),
            (given, {**asdict(Settings(**training.settings)), "steps": training.steps}),
            (model_fields(config.model_options), stored.model.fields),
            (config.data_options, {**stored.data.options, "kind": stored.data.kind}),
        )
        for name, value in wanted.items()
        if json.loads(json.dumps(value)) != was.get(name)
    ]
    if differences:
        raise RunError(f"cannot resume with changed settings: {'; '.join(differences)}")
    return replace(
        stored,
        training=replace(training, settings={**training.settings, **adjusted}),
        data=replace(stored.data, path=_absolute(config.data) or stored.data.path),
    )


def _budgeted_steps(settings: Settings, steps_per_epoch: int) -> int:
    if settings.minutes is not None:
        return sys.maxsize  # no bound, until steps have been timed
    return settings.steps or (settings.epochs or 1) * steps_per_epoch


def _absolute(path: Path | str | None) -> str | None:
    return None if path is None else str(Path(path).expanduser().resolve())


def _data_options(config: TrainConfig) -> DataOptions:
    return DataOptions(**{**DATA_OPTIONS[config.recipe or DEFAULT_RECIPE], **config.data_options})


def _model_spec(config: TrainConfig, settings: Settings, dataset: Dataset) -> ModelSpec:
    schema, name = dataset.schema, config.model or DEFAULT_MODEL
    recipe = config.recipe or DEFAULT_RECIPE
    from_recipe = recipe_fields(recipe, name, dataset.kind)
    if isinstance(dataset.framing, ScanFraming) and not dataset.framing.objects:
        from_recipe |= scene_fields(recipe, name, schema.feature_names)
    spec = ModelSpec(
        name=name,
        num_classes=len(schema.class_names),
        in_channels=len(schema.feature_names),
        num_categories=len(schema.categories),
        fields={**from_recipe, **model_fields(config.model_options)},
    )
    fields = pointnets.model_fields(build_model(spec))
    if "dropout" in fields and "dropout" not in spec.fields and settings.dropout is not None:
        fields = {**fields, "dropout": settings.dropout}
    return replace(spec, fields=fields)


def _departures(config: TrainConfig, settings: Settings, model: ModelSpec, kind: str) -> list[str]:
    """The user's choices that differ from the paper's, other than the budget."""
    usual = replace(model, fields=recipe_fields(config.recipe or DEFAULT_RECIPE, model.name, kind))
    defaults = pointnets.model_fields(build_model(usual))
    if "dropout" in defaults and settings.dropout is not None:
        defaults["dropout"] = settings.dropout
    changed = {
        name: value
        for name, value in model_fields(config.model_options).items()
        if name not in defaults or json.dumps(value) != json.dumps(defaults[name])
    }
    if config.recipe != "paper":
        return [f"{DEFAULT_RECIPE} recipe", *(f"{name} {value}" for name, value in changed.items())]
    paper = asdict(recipe_settings("paper", config.model or DEFAULT_MODEL, kind))
    paper |= asdict(DataOptions(**DATA_OPTIONS["paper"]))
    for name, value in {**asdict(settings), **config.data_options}.items():
        if value != paper[name] and name not in (*_NO_DEPARTURE, "kind", "category", "normals"):
            changed[name] = value
    return [f"{name} {value}" for name, value in changed.items()]
