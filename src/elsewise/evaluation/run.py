"""An evaluation from end to end: plan, pass over the log, judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from elsewise.core.batch import IDENTITY
from elsewise.core.contracts import Estimator
from elsewise.core.errors import require
from elsewise.core.results import Estimate, Evaluation, Outcome
from elsewise.engines.local import fold
from elsewise.estimators.formulas import SNIPS
from elsewise.estimators.names import AUTO, parse_estimator
from elsewise.evaluation.evidence import Evidence
from elsewise.evaluation.intervals import Beta
from elsewise.evaluation.judgement import AUTO_CANDIDATES, Judgement
from elsewise.evaluation.predictions import CrossFitted, GivenPredictions, Predictor
from elsewise.evaluation.subject import Subject
from elsewise.evaluation.support import Support
from elsewise.evaluation.targets import Target, parse_target
from elsewise.evaluation.totals import Plan, Totals
from elsewise.evaluation.warnings import log_notices
from elsewise.logs.bandit import BanditLog

EstimatorSpec = str | Estimator


@dataclass(frozen=True, kw_only=True)
class Options:
    estimators: dict[str, Estimator | None]  # by name as typed; None stands for ``auto``
    predictions: str | None
    confidence: float
    seed: int

    def __post_init__(self) -> None:
        require(
            0.5 <= self.confidence < 1,
            f"--confidence is {self.confidence}, but it must be from 0.5 to below 1, such as 0.95.",
        )


def name_estimators(specs: EstimatorSpec | Sequence[EstimatorSpec]) -> dict[str, Estimator | None]:
    named: dict[str, Estimator | None] = {}
    for spec in (specs if isinstance(specs, list | tuple) else [specs]) or [AUTO]:
        if isinstance(spec, str):
            named[spec] = None if spec.strip().lower() == AUTO else parse_estimator(spec)
        else:
            is_estimator = hasattr(spec, "terms") and not isinstance(spec, type)
            require(is_estimator, f"{spec!r} is no estimator. Pass a name, or one like ew.DR().")
            named[repr(spec)] = spec  # type: ignore[assignment]
    return named


class Evaluator:
    """Checks the request when it is made, and reads the log when it is run."""

    def __init__(self, log: BanditLog, targets: Sequence[object], options: Options) -> None:
        require(len(targets) > 0, "There is nothing to evaluate. Give at least one --target.")
        self._log, self._options = log, options
        self._subject = Subject(log)
        parsed = [parse_target(target, self._subject) for target in targets]
        predictor = self._predictor(parsed)
        self.plan = Plan(
            targets=parsed,
            estimators=self._estimators(has_predictions=predictor is not None),
            predictor=predictor,
            has_label_sets=log.has_label_sets,
            has_event_weights=log.roles.weight is not None,
            has_units=log.roles.unit is not None,
        )

    def _predictor(self, targets: Sequence[Target]) -> Predictor | None:
        options = self._options
        modelled = [name for name, e in options.estimators.items() if e and e.needs_predictions]
        for target in targets if modelled else ():
            require(
                target.knows_all_actions,
                f"The estimator {modelled[0]!r} needs the target's chance of every action, but "
                f"{target.name!r} gives only the logged one's. Use probabilities:PREFIX, or the "
                "estimators ips and snips.",
            )
        if options.predictions is not None:
            return GivenPredictions(self._subject, options.predictions)
        return CrossFitted(self._subject, options.seed) if modelled else None

    def _estimators(self, has_predictions: bool) -> list[Estimator]:
        asked = self._options.estimators.values()
        needed = [SNIPS(), *(each for e in asked if e for each in (e, e.unbiased()))]
        if None in asked:
            usable = AUTO_CANDIDATES.values()
            needed += [e for e in usable if has_predictions or not e.needs_predictions]
        return list(dict.fromkeys(needed))

    def run(self) -> Evaluation:
        plan = self.plan
        totals = fold(self._log, plan.totals, plan.columns, IDENTITY if plan.has_units else None)
        if totals is None:
            raise self._log.empty_error()
        return self._judge(totals)

    def _judge(self, totals: Totals) -> Evaluation:
        plan, options, roles, survey = self.plan, self._options, self._log.roles, totals.survey
        alpha, method = 1 - options.confidence, Beta()
        bounds = survey.reward_bounds(roles.is_cost)
        evidences = [Evidence(part, plan.estimators, bounds) for part in totals.targets]
        first = evidences[0]
        clump = survey.n_rows / first.effective_units if plan.has_units else 1.0
        notices = list(log_notices(survey, not plan.has_label_sets, clump))
        results = [
            Judgement(
                target=target,
                evidence=evidence,
                support=Support.of(evidence, survey, plan.has_label_sets, alpha),
                survey=survey,
                method=method,
                alpha=alpha,
                n_comparisons=len(plan.targets),
            ).result(options.estimators, notices)
            for target, evidence in zip(plan.targets, evidences, strict=True)
        ]
        low, high = method.logged(first, alpha) if first.n_units > 1 else bounds
        return Evaluation(
            rows=survey.n_rows,
            logged=Estimate(float(first.logged.value), (float(low), float(high))),
            targets=results,
            confidence=options.confidence,
            interval_method=method.name,
            outcome=Outcome(roles.reward, roles.is_cost),
        )
