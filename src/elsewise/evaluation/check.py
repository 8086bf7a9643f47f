"""Read a whole log, as ``learn`` would, and say what is in it."""

from elsewise.core.batch import Batch
from elsewise.core.errors import listing
from elsewise.core.results import LogCheck, Notice, Outcome
from elsewise.engines.local import fold
from elsewise.evaluation.fitted import FittedLog
from elsewise.evaluation.warnings import log_notices
from elsewise.logs.bandit import BanditLog
from elsewise.logs.survey import Survey
from elsewise.policies.encoder import Encoder
from elsewise.stats.draws import Sample


def check(log: BanditLog) -> LogCheck:
    """Validate every row of a log, and report its size, its actions and any problems."""
    fitted, encoder = FittedLog.of(log, seed=0), Encoder(())
    log = fitted.log
    if log.context and (sample := fold(log, lambda batch: Sample.of(batch, 0), log.context)):
        encoder = Encoder.fit(sample.rows, log.context, log.categorical)

    def step(batch: Batch) -> Survey:
        encoder.encode(batch)
        return Survey.of(batch, log.has_label_sets)

    survey = fold(log, step, log.context)
    if survey is None:
        raise log.empty_error()
    notices = [*fitted.notices, *log_notices(survey, log, None if log.roles.unit else 1.0)]
    if idle := [feature.column for feature in encoder.features if feature.width == 0]:
        message = (
            f"No value repeats in {listing(idle)}, so nothing can be learned from it. "
            "If it is an id, take it out of --context."
        )
        notices.append(Notice("unusable_context", message))
    n_actions = len(survey.actions.ids) if log.roles.density is None else 0
    return LogCheck(
        rows=survey.n_rows,
        actions=n_actions,
        max_candidates=n_actions,
        sum_reward=survey.sum_reward,
        sum_propensity=survey.sum_propensity,
        reward_range=(survey.reward.low, survey.reward.high),
        propensity_range=(survey.propensity.low, survey.propensity.high),
        context={feature.column: feature.kind for feature in encoder.features},
        warnings=notices,
        outcome=Outcome(log.roles.reward, log.roles.is_cost),
    )
