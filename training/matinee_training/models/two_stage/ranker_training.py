"""Trains a `Ranker` with a listwise softmax loss."""

from math import ceil

import torch
from torch import Tensor, optim
from torch.nn import functional

from matinee_training.config import FitContext, ProgressEvent
from matinee_training.models.two_stage.examples import SAMPLED_COUNT, SAMPLED_POSITIVES, Examples
from matinee_training.models.two_stage.ranker import Ranker

_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.15
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _BATCHES_PER_EPOCH = 32, 96, 128
_STATISTICS_EXAMPLES = 500
_DISTILLATION_EXAMPLES, _DISTILLATION_RIDGE = 1000, 1e-3
_NDCG_CUTOFF = 10
_TAIL_LOSS_WEIGHT = 0.1
_MASKED_LOGIT = -1e4
_DISTANCE_EXPONENT = 0.7  # Without `horizon`. Higher favors the next watch over later ones.


def train_ranker(
    ranker: Ranker, examples: Examples, epochs: int, horizon: float | None, context: FitContext
) -> None:
    """`horizon` is the number of events after which a label's weight has decayed to 1 / e."""
    generator, count = torch.Generator().manual_seed(context.seed), len(examples.features)
    order = torch.randperm(count, generator=generator).to(context.device)
    sample, retrieved = examples.select_rows(order[:_STATISTICS_EXAMPLES]), slice(-SAMPLED_COUNT)
    ranker.fit_statistics(
        sample.features[..., retrieved],
        sample.neighbor_features[..., retrieved],
        sample.user_features,
    )
    skip = [*ranker.skip_layer.parameters()]
    decayed = [p for name, p in ranker.named_parameters() if not name.startswith("skip_layer")]
    optimizer = optim.AdamW(decayed, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    optimizer.add_param_group({"params": skip, "weight_decay": 0})
    batch_count = ceil(
        count / min(max(count / _BATCHES_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
    )
    step_count = max(1, epochs * batch_count)
    scheduler = optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / step_count, 1 - step / step_count)
    )
    for epoch in range(1, epochs + 1):
        order = torch.randperm(count, generator=generator).to(context.device)
        for batch in order.tensor_split(batch_count):
            optimizer.zero_grad()
            _compute_loss(ranker, examples.select_rows(batch), horizon).backward()
            optimizer.step()
            scheduler.step()
        context.report(ProgressEvent("ranker", epoch, epochs))


@torch.no_grad()
def distill_ranker(ranker: Ranker, examples: Examples, prior: Tensor, penalty: float) -> Tensor:
    """Return the weights of the signals' features whose sum best predicts the ranker's scores.

    It is a ridge regression toward `prior`, on each user's deviations from their mean.
    """
    stride = ceil(len(examples.features) / _DISTILLATION_EXAMPLES)
    batch = examples.select_rows(torch.arange(0, len(examples.features), stride))
    channels = ranker.encode_neighbors(batch.neighbor_features, batch.user_features)
    user_state = ranker.encode_users(batch.user_features)
    scores = ranker.score_candidates(batch.features, channels, user_state, penalty)
    stop = batch.features.shape[1] - ranker.has_ratings
    columns = torch.cat([batch.features[:, stop - len(prior) : stop], scores[:, None]], 1)
    valid = batch.labels.valid[:, None]
    means = (columns * valid).sum(2, keepdim=True) / valid.sum(2, keepdim=True).clamp(min=1)
    rows = ((columns - means) * valid).mT.flatten(0, 1).double()
    moments, ridge = rows.T @ rows, _DISTILLATION_RIDGE * len(rows)
    moments.diagonal().add_(ridge)
    return torch.linalg.solve(moments[:-1, :-1], moments[:-1, -1] + ridge * prior).float()


def _compute_loss(ranker: Ranker, batch: Examples, horizon: float | None) -> Tensor:
    labels, user_state = batch.labels, ranker.encode_users(batch.user_features)
    channels = ranker.encode_neighbors(batch.neighbor_features, batch.user_features)
    watch, like = ranker(batch.features, channels, user_state)
    watch = watch.masked_fill(~labels.valid, _MASKED_LOGIT)
    relevance = watch + functional.logsigmoid(like) if ranker.has_ratings else watch
    # As in NDCG, divide each user's labels by their ideal DCG.
    ranks = torch.arange(_NDCG_CUTOFF, device=watch.device)
    ideal_gains = (_compute_gains(ranks, horizon) / (ranks + 2).log2()).cumsum(0)
    ideal_gains = ideal_gains[labels.relevant_counts.clamp(1, _NDCG_CUTOFF) - 1, None]
    weights = _compute_gains(labels.distances, horizon) / ideal_gains
    relevant, watched = weights * labels.relevant, weights * labels.watched
    head, tail = slice(-SAMPLED_POSITIVES), slice(-SAMPLED_COUNT, None)
    like_loss = functional.binary_cross_entropy_with_logits(
        like, labels.relevant.float(), labels.rated.float(), reduction="sum"
    )
    return (
        _compute_softmax_loss(relevance[:, head], relevant[:, head])
        + _compute_softmax_loss(watch[:, head], watched[:, head])
        + _TAIL_LOSS_WEIGHT * _compute_softmax_loss(relevance[:, tail], relevant[:, tail])
        + like_loss / (labels.watched.sum() + 1)
    )


def _compute_gains(distances: Tensor, horizon: float | None) -> Tensor:
    if horizon is None:
        return (distances + 1.0) ** -_DISTANCE_EXPONENT
    return (-(distances / horizon).square() * 3).clamp(min=-20).exp()


def _compute_softmax_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return -(logits.log_softmax(1) * labels).sum() / (labels.sum() + 1)
