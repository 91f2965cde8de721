"""One optimiser step. It reads nothing back from the device."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import lean_blocks
from pointdata.batch import Batch
from pointdata.transforms import Compose, Jitter, augmentation
from pointinfer.execution import autocast, is_built_in
from pointinfer.spec import RunSpec
from pointops_core import Graphed
from pointtrain.batches import Piece, Stream, derive_seed
from pointtrain.optimizers import make_optimizer, set_learning_rate
from pointtrain.part_loss import part_losses, parts_table
from pointtrain.recipes import Settings
from pointtrain.schedule import Schedule
from pointtrain.team import Team

_NORMS = (lean_blocks.Norm, nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)


class Stepper:
    """Trains `model`, which it moves to the team's device, by the settings of `spec`."""

    def __init__(self, model: nn.Module, spec: RunSpec, team: Team) -> None:
        self.settings = settings = Settings(**spec.training.settings)
        self.schedule = Schedule(settings, spec.training.steps, spec.training.steps_per_epoch)
        self.model = model.to(team.device).train()
        self.optimizer = make_optimizer(model, settings)
        self._team = team
        self._seed = spec.training.seed
        self._generator = torch.Generator(team.device)
        self._augment = _augmentation(spec, settings)
        self._left_out = () if settings.train_unscored else spec.schema.unscored
        self._parts = parts_table(spec.schema).to(team.device) if settings.part_loss else None
        self._norms = [module for module in model.modules() if isinstance(module, _NORMS)]
        self._momentum: float | None = None
        self._forward = model
        if team.size > 1:
            if settings.sync_norm:
                lean_blocks.synchronize_norms(model, torch.distributed.group.WORLD)
            self._forward = team.accelerator.prepare_model(model)
        whole = team.size == 1 and settings.accumulate == 1
        self._pass = Graphed(self._learn) if whole and is_built_in(model) else self._learn

    def __call__(self, step: int, pieces: list[Piece]) -> Tensor:
        """Take step number `step`. Returns this process's share of the whole batch's mean loss."""
        self._follow_schedule(step)
        batches = [self._prepare(step, piece) for piece in pieces]
        shares = self._shares(batches)
        loss = torch.zeros((), device=self._team.device)
        for piece, batch, share in zip(pieces, batches, shares, strict=True):
            last = piece is pieces[-1]
            torch.manual_seed(derive_seed(self._seed, Stream.NETWORK, step, piece.first_slot))
            start = piece.start.to(self._team.device, non_blocking=True)
            loss += self._pass(share, start, last, self._momentum, *vars(batch).values())
        return loss

    def _learn(
        self, share: Tensor, start: Tensor, last: bool, momentum: float | None, *batch: Any
    ) -> Tensor:
        """Both passes over one piece and, after the `last`, the update. A graph has the norms'
        `momentum` built in, so it is an argument."""
        with nullcontext() if last else self._team.accelerator.no_sync(self._forward):
            part = self._loss(Batch(*batch), start) * share
            (part * self._team.size).backward()  # DistributedDataParallel averages
        if last:
            self.optimizer.step()
            self.optimizer.zero_grad()
        return part.detach()

    def _follow_schedule(self, step: int) -> None:
        set_learning_rate(self.optimizer, self.schedule.learning_rate(step))
        momentum = self.schedule.norm_momentum(step)
        if momentum is not None and momentum != self._momentum:
            self._momentum = momentum
            for norm in self._norms:
                norm.momentum = momentum

    def _prepare(self, step: int, piece: Piece) -> Batch:
        batch = piece.batch.to(self._team.device, non_blocking=True)
        for index in self._left_out:
            batch = replace(batch, labels=batch.labels.masked_fill(batch.labels == index, -1))
        seed = derive_seed(self._seed, Stream.AUGMENTATION, step, piece.first_slot)
        return self._augment(batch, self._generator.manual_seed(seed))

    def _shares(self, batches: list[Batch]) -> Tensor:
        """Each batch's share of the labelled weight in all batches of all processes."""
        weights = torch.stack([_labelled_weight(batch) for batch in batches])
        total = self._team.sum(weights.sum())
        return weights / total.where(total > 0, 1)

    def _loss(self, batch: Batch, start: Tensor) -> Tensor:
        network = partial(
            self._forward,
            batch.pos,
            batch.features,
            category=batch.category,
            lengths=batch.lengths,
            start=start,
        )
        labels, weights, smoothing = batch.labels, batch.weights, self.settings.smoothing
        with autocast(self._team.device, self.settings.precision):
            if self._parts is None:
                return network(labels=labels, weights=weights, smoothing=smoothing)
            logits = network()
        entropy, iou = part_losses(logits, labels, self._parts[batch.category], weights, smoothing)
        return entropy + iou


def _labelled_weight(batch: Batch) -> Tensor:
    labelled = batch.labels >= 0
    return (labelled if batch.weights is None else labelled * batch.weights).sum().float()


def _augmentation(spec: RunSpec, settings: Settings) -> Compose:
    if not settings.augment:
        return Compose()
    standard = augmentation(spec.schema, spec.framing, spec.training.recipe)
    return Compose([standard, Jitter(settings.jitter)]) if settings.jitter else standard
