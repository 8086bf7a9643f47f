"""From a log's training rows to a policy."""

import math
from dataclasses import dataclass, replace
from functools import partial

from elsewise.actions.spaces import ActionSpace, Candidates
from elsewise.core.batch import Batch
from elsewise.core.errors import require
from elsewise.core.progress import track
from elsewise.core.results import Notice
from elsewise.core.threads import in_parallel
from elsewise.engines.local import batches
from elsewise.learning import budget
from elsewise.learning.dataset import Dataset
from elsewise.learning.importance import importance
from elsewise.learning.methods import Auto
from elsewise.learning.problem import one_blas_thread
from elsewise.learning.selection import Candidate, Learner
from elsewise.logs.bandit import BanditLog
from elsewise.policies.joint import FirstLook, JointEncoder
from elsewise.policies.menu import Menu
from elsewise.policies.model import PolicyModel
from elsewise.policies.scorers import Scorer

MAX_PARAMETERS = 50_000_000
_SEARCH_SHARE = 0.6  # of the budget; the rest is for the final fit
_NO_GAIN = Notice(
    "no_gain_in_validation",
    "Nothing is shown to beat the logging policy, even on the validation rows. Keep that policy, "
    "or log more rows or more context.",
)


@dataclass(frozen=True, eq=False)
class Trained:
    model: PolicyModel
    candidates: list[Candidate]  # the best first
    n_rows: int
    fingerprint: str
    importance: dict[str, float]
    notices: list[Notice]
    doubts: list[Notice]  # which a verdict on held-out rows supersedes


def check_size(n_features: int, n_actions: int) -> None:
    require(
        n_features * n_actions <= MAX_PARAMETERS,
        f"{n_features:,} features times {n_actions:,} actions or their features is past the "
        f"limit of {MAX_PARAMETERS:,} parameters. Leave out columns with many categories.",
    )


@dataclass(frozen=True, eq=False)
class Coding:
    """How a log's rows are coded for a model, and the sample of rows that this was fitted on."""

    logged: ActionSpace
    space: ActionSpace  # the same, unless each event has its own candidates
    encoder: JointEncoder
    rows: Batch
    fingerprint: str  # of all the rows

    def dataset(self, batch: Batch) -> Dataset:
        return Dataset.of(batch, self.encoder, self.space)


def first_look(log: BanditLog, seed: int) -> Coding:
    first = FirstLook.at(log, seed)
    if first is None:
        raise log.empty_error()
    logged, rows = first.survey.space(log), first.sample.rows
    require(
        len(logged) > 0, f"Every label set in {log.name} is empty, so there is nothing to learn."
    )
    encoder = JointEncoder.fit(log, rows, logged)
    space = Candidates() if log.offering.is_ragged else logged
    check_size(encoder.context.n_features, max(len(space), encoder.n_scores(space)))
    return Coding(logged, space, encoder, rows, first.survey.fingerprint)


def _menu(coding: Coding, supported_only: bool) -> tuple[ActionSpace, Menu | None]:
    """What the policy will choose among. It is trained on logged actions, but may take any."""
    offering, encoder = coding.encoder.offering, coding.encoder.actions
    if encoder is None:
        return coding.space, None
    menu = Menu(offering.action, encoder, list(coding.logged.position))
    if offering.is_ragged:
        return coding.space, replace(menu, known=sorted({*menu.known, *coding.rows.offered.keys}))
    catalogue = offering.catalogue
    assert catalogue is not None
    if supported_only:
        catalogue = catalogue.take([catalogue.space.position[key] for key in menu.known])
    stored = menu.encode(offering.listed(catalogue, encoder.columns), must_know=True)[0]
    return catalogue.space, replace(menu, known=list(catalogue.space.position), stored=stored)


def train(
    log: BanditLog,
    learner: Learner,
    seed: int,
    supported_only: bool = False,
    seconds: float = math.inf,
) -> Trained:
    """Fit the encoder, tune the learner and refit its best candidate."""
    coding = first_look(log, seed)
    (space, menu), encoder = _menu(coding, supported_only), coding.encoder
    supported = list(coding.logged.position) if menu and supported_only else None
    code = partial(Dataset.of, encoder=encoder, space=coding.space)
    fingerprint = coding.fingerprint
    del coding  # its sample is no longer needed
    data = Dataset.concat(
        list(track(in_parallel(code, batches(log, log.input_columns)), "Encoding"))
    )
    with one_blas_thread():
        candidates, scorer, notices = _fit_within(seconds, learner, data, seed)
        best = candidates[0]
        model = PolicyModel(
            encoder.context, space, scorer, best.is_greedy, menu=menu, supported=supported
        )
        heeded = importance(model, data, seed)
    gain = best.score - data.mean_reward
    is_doubtful = isinstance(learner, Auto) and gain <= 1e-9 * abs(data.mean_reward)
    return Trained(
        model, candidates, len(data), fingerprint, heeded, notices, [_NO_GAIN] * is_doubtful
    )


def _fit_within(
    seconds: float, learner: Learner, data: Dataset, seed: int
) -> tuple[list[Candidate], Scorer, list[Notice]]:
    with budget.within(seconds) as whole:
        with budget.within(_SEARCH_SHARE * seconds) as search:
            candidates = sorted(learner.tune(data.split(seed), seed), key=lambda c: -c.score)
        best = candidates[0]
        scorer = best.refit(data)
    notices = list(best.notices)
    if search.has_cut or whole.has_cut:
        message = f"The budget of {seconds:g} s ran out before the search was done."
        if whole.has_cut and best.scorers:
            # A fit that was cut short may be anything, while a fold's own was validated.
            scorer = best.scorers[0]
            message += " The policy was therefore not refitted with the validation rows."
        message += " A rerun may differ, and a larger --budget may find a better policy."
        notices.append(Notice("budget_spent", message))
    return candidates, scorer, notices
