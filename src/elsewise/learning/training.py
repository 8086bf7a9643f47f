"""From a log's training rows to a policy."""

from dataclasses import dataclass
from functools import partial

from elsewise.actions.spaces import ActionSpace
from elsewise.core.batch import Batch
from elsewise.core.errors import require
from elsewise.core.progress import track
from elsewise.engines.local import batches, fold, in_parallel
from elsewise.learning.dataset import Dataset
from elsewise.learning.problem import one_blas_thread
from elsewise.learning.selection import Candidate, Learner
from elsewise.logs.bandit import BanditLog
from elsewise.logs.survey import Survey
from elsewise.policies.encoder import Encoder
from elsewise.policies.model import PolicyModel
from elsewise.stats.draws import Sample
from elsewise.stats.summaries import Fieldwise

MAX_PARAMETERS = 50_000_000


@dataclass(frozen=True, eq=False)
class _FirstLook(Fieldwise):
    survey: Survey
    sample: Sample


@dataclass(frozen=True, eq=False)
class Trained:
    model: PolicyModel
    candidates: list[Candidate]  # the best first
    n_rows: int


def check_size(n_features: int, n_actions: int) -> None:
    require(
        n_features * n_actions <= MAX_PARAMETERS,
        f"{n_features:,} features times {n_actions:,} actions is past the limit of "
        f"{MAX_PARAMETERS:,} parameters. Take columns with many categories out of --context.",
    )


def first_look(log: BanditLog, seed: int) -> tuple[ActionSpace, Encoder, Batch]:
    """One pass, for the actions, the encoder and the sample of rows that it was fitted on."""

    def look(batch: Batch) -> _FirstLook:
        return _FirstLook(Survey.of(batch, log.has_label_sets), Sample.of(batch, seed))

    first = fold(log, look, log.context)
    if first is None:
        raise log.empty_error()
    space, rows = first.survey.space(log), first.sample.rows
    require(
        len(space) > 0, f"Every label set in {log.name} is empty, so there is nothing to learn."
    )
    encoder = Encoder.fit(rows, log.context, log.categorical)
    check_size(encoder.n_features, len(space))
    return space, encoder, rows


def train(log: BanditLog, learner: Learner, seed: int) -> Trained:
    """Fit the encoder, tune the learner and refit its best candidate."""
    space, encoder = first_look(log, seed)[:2]
    parts = in_parallel(
        partial(Dataset.of, encoder=encoder, space=space), batches(log, log.context)
    )
    data = Dataset.concat(list(track(parts, "Encoding")))
    with one_blas_thread():
        candidates = sorted(learner.tune(data.split(seed), seed), key=lambda c: -c.score)
        best = candidates[0]
        model = PolicyModel(encoder, space, best.refit(data), best.is_greedy)
    return Trained(model, candidates, len(data))
