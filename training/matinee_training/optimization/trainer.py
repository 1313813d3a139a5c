"""The minibatch trainer that `mf`, `biased-mf`, `ncf` and `hybrid` share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Annotated, NamedTuple, Self, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_swa_multi_avg_fn

from matinee_export.errors import InputError
from matinee_training.config import FitContext, ProgressEvent, Settings, Tunable
from matinee_training.optimization import distributed
from matinee_training.optimization.standardized_ratings import StandardizedRatings, Standardizer

_MAX_EPOCHS = 60
_EPOCHS_WITHOUT_VALIDATION = 15
_MIN_IMPROVEMENT = 3e-4  # The relative drop in validation error that resets early stopping.
_BATCHES_PER_EPOCH = 40
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 64, 1 << 19
_BATCH_NORM_SAMPLE_SIZE = 1 << 13

LearningRate = Annotated[float, Field(gt=0, le=1), Tunable(0.003, 0.03, log=True)]


class TrainerSettings(Settings):
    epochs: Annotated[int, Field(ge=1)] | None = None
    """Passes over the ratings. By default, selected by early stopping."""

    early_stopping_epochs: Annotated[int, Field(ge=1, alias="patience")] = 4
    """The number of epochs without improvement after which training stops."""

    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Ratings in a minibatch. By default, a fortieth of them."""

    learning_rate: LearningRate = 0.01
    """Adam's step size."""


class Examples(NamedTuple):
    """Training or validation examples. Each tensor has one row per rating."""

    inputs: tuple[Tensor, ...]  # User indices, movie indices and any extra network inputs.
    targets: Tensor
    weights: Tensor

    @classmethod
    def from_ratings(
        cls,
        ratings: StandardizedRatings,
        standardizer: Standardizer,
        device: torch.device,
        *extra: Tensor,
    ) -> Self:
        events = ratings.events
        inputs = torch.from_numpy(events.users), torch.from_numpy(events.movies), *extra
        return cls(
            tuple(tensor.to(device) for tensor in inputs),
            standardizer.standardize(torch.from_numpy(events.ratings)).to(device),
            torch.from_numpy(ratings.weights).to(device),
        )


class RatingNetwork(nn.Module, ABC):
    """A network that maps `Examples.inputs` to standardized ratings."""

    @abstractmethod
    def compute_penalty(self) -> Tensor:
        """Return the regularization term that is added to the summed loss of all ratings."""

    def compute_loss(self, errors: Tensor) -> Tensor:
        return errors.square()


@contextmanager
def use_seed(context: FitContext) -> Iterator[None]:
    """Seed weight initialization and dropout, and restore the caller's RNG state on exit."""
    with torch.random.fork_rng([context.device] if context.device.type == "cuda" else []):
        torch.manual_seed(context.seed)
        yield


def train_network[Network: RatingNetwork](
    network: Network,
    examples: Examples,
    validation: Examples | None,
    standardizer: Standardizer,
    settings: TrainerSettings,
    context: FitContext,
) -> tuple[Network, int]:
    """Train with Adam. Return the network, in evaluation mode, and its number of epochs.

    The weights that are validated and returned are averaged over an epoch. That cancels minibatch
    noise without a learning rate schedule, so a second fit can stop at the same epoch.
    """
    stops_early = validation is not None and settings.epochs is None
    max_epochs = settings.epochs or (_MAX_EPOCHS if stops_early else _EPOCHS_WITHOUT_VALIDATION)
    example_count = len(examples.targets)
    default_size = min(max(example_count // _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    batch_size = settings.batch_size or default_size
    optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    # Separate from dropout's generator, which the ranks advance unequally.
    generator = torch.Generator().manual_seed(context.seed)
    best, best_epoch, best_error = network, 0, inf
    for epoch in range(1, max_epochs + 1):
        # Batches of even size: a small last one would be noisy.
        order = torch.randperm(example_count, generator=generator, dtype=torch.int32)
        batches = order.tensor_split(max(1, example_count // batch_size))
        averaged, training_error = _train_epoch(network, optimizer, examples, batches)
        if not training_error < inf:
            raise InputError(f"training diverged; lower learning_rate={settings.learning_rate}")
        error = None
        if validation is not None:
            error = standardizer.compute_rmse(
                _predict_ratings(averaged, validation), validation.targets
            )
        training_error *= standardizer.stddev
        context.report(ProgressEvent("epochs", epoch, max_epochs, training_error, error))
        if error is None or not stops_early or error < best_error * (1 - _MIN_IMPROVEMENT):
            best, best_epoch, best_error = averaged, epoch, error or 0.0
        elif epoch - best_epoch >= settings.early_stopping_epochs:
            break
    return best, best_epoch


def _train_epoch[Network: RatingNetwork](
    network: Network,
    optimizer: torch.optim.Optimizer,
    examples: Examples,
    batches: tuple[Tensor, ...],
) -> tuple[Network, float]:
    """Take one step per minibatch. Return the weight-averaged network and the training RMSE."""
    count, device = len(examples.targets), examples.targets.device
    averaged = AveragedModel(network, multi_avg_fn=get_swa_multi_avg_fn()).requires_grad_(False)
    squared_error = torch.zeros((), device=device)
    for batch in batches:
        shard = batch[distributed.get_shard_slice()].to(device)
        network.train(len(shard) > 1)  # Batch normalization needs two examples.
        predictions = network(*(tensor.index_select(0, shard) for tensor in examples.inputs))
        errors = predictions - examples.targets[shard]
        loss = (examples.weights[shard] * network.compute_loss(errors)).sum() * len(batches)
        (loss + network.compute_penalty() / distributed.get_world_size()).backward()
        distributed.all_reduce_sum(*(p.grad for p in network.parameters() if p.grad is not None))
        optimizer.step()
        optimizer.zero_grad()
        squared_error += errors.detach().square().sum()
        averaged.update_parameters(network)
    distributed.all_reduce_sum(squared_error)
    # Recompute batch norm statistics for the averaged weights, identically on every rank.
    sample = torch.cat(batches)[:_BATCH_NORM_SAMPLE_SIZE].to(device)
    averaged.train(len(sample) > 1)(*(tensor[sample] for tensor in examples.inputs))
    return cast(Network, averaged.module.eval()), float(squared_error / max(count, 1)) ** 0.5


@torch.no_grad()
def _predict_ratings(network: RatingNetwork, examples: Examples) -> Tensor:
    chunks = zip(*(tensor.split(_MAX_BATCH_SIZE) for tensor in examples.inputs), strict=True)
    return torch.cat([network(*chunk) for chunk in chunks])
