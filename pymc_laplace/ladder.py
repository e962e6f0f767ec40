"""The choice of method: each rung returns only if its own check passes."""

import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_laplace import diagnosis, progress
from pymc_laplace.arrays import Array
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.latent import is_multilevel
from pymc_laplace.errors import LaplaceError, LaplaceWarning
from pymc_laplace.integration import integrate_out
from pymc_laplace.memory import require_draws
from pymc_laplace.methods import corrected, importance, stein
from pymc_laplace.methods.gaussian import textbook_log_normalizer
from pymc_laplace.methods.mode import Climb, Ending
from pymc_laplace.methods.target import Estimate, Fit, Request, Unsuited
from pymc_laplace.nuts import Whitening, in_light_of, nuts_fit, with_evidence
from pymc_laplace.options import Options
from pymc_laplace.survey import Survey, survey

logger = logging.getLogger("pymc_laplace")
MOST_LOGP_WORK = 1e8
"""`lp` and `logq` are left out when draws × observations exceeds this."""
_FEW_PARAMETERS = 25


class Ladder:
    """One fit. Its draws hold only the coordinates in `wanted`."""

    def __init__(
        self,
        bound: BoundModel,
        density: Density,
        start: Array,
        wanted: Array,
        options: Options,
        rng: np.random.Generator,
    ) -> None:
        self.bound, self.density, self.start, self.wanted = bound, density, start, wanted
        self.options, self.rng, count = options, rng, options.draws * options.chains
        keeps_failures = options.method not in ("auto", "nuts") or options.fallback == "warn"
        self.request = Request(count, count * bound.row_count <= MOST_LOGP_WORK, rng, keeps_failures)
        self._failed: list[Fit] = []
        self._reasons: list[str] = []

    def run(self) -> Fit:
        method, fallback = self.options.method, self.options.fallback
        for fit in self._attempts():
            if fit.check.passed:
                return fit
            self._failed.append(fit)
            self._reasons.append(f"under {fit.method!r}, {fit.check.failure}")
        reason = "; ".join(self._reasons) if method == "auto" else "it was asked for"
        if method == "nuts" or (method == "auto" and fallback == "nuts"):
            return self._nuts(reason)
        if fallback == "raise" or not self._failed:
            raise LaplaceError(
                f"No Laplace approximation passed its accuracy check: {'; '.join(self._reasons)}. "
                'The defaults, `method="auto"` and `fallback="nuts"`, go on to other methods.'
            )
        best = min(self._failed, key=_badness)
        advice = 'The defaults, `method="auto"` and `fallback="nuts"`, correct this.'
        _warn(f"The {best.method!r} approximation failed its accuracy check: {best.check.failure}. {advice}")
        return best

    @property
    def peak(self) -> Climb | None:
        """Where the search for the joint mode ended, if there was one."""
        return self.survey.peak if "survey" in vars(self) else None

    @cached_property
    def survey(self) -> Survey:
        found = survey(self.bound, self.density, self.start, self.rng, thorough=self.options.method != "gaussian")
        if found.peak.ending is Ending.RISING and not diagnosis.may_be_funnel(self.bound, self.start, found.peak):
            raise diagnosis.unbounded(self.bound, found.peak.involved)
        if len(found.shares) > 1 or found.copies > 1:
            logger.info(found.note)
        return found

    def _attempts(self) -> Iterator[Fit]:
        for rung in self._rungs():
            try:
                if fit := rung():
                    yield fit
            except Unsuited as reason:
                self._reasons.append(str(reason))

    def _rungs(self) -> list[Callable[[], Fit | None]]:
        gaussians: list[Callable[[], Fit | None]] = [self._gaussian_if_exact, self._recentred]
        is_small = self.density.size <= _FEW_PARAMETERS
        match self.options.method:
            case "gaussian":
                return [self._gaussian]
            case "corrected":
                return [self._recentred, self._importance]
            case "nested":
                return [self._nested]
            case "nuts":
                return [self._guide]
        if self.options.latent or is_multilevel(self.bound):
            return [self._nested, *gaussians, self._importance]
        return [*gaussians, *([self._importance, self._nested] if is_small else [self._nested, self._importance])]

    @cached_property
    def _probe(self) -> stein.Probe:
        progress.stage("Checking the Gaussian")
        target = self.survey.target
        return stein.probe(target, self.survey.gaussians[0], stein.first_noise(target, self.rng))

    @cached_property
    def _recentred_probe(self) -> stein.Probe:
        found = self._probe
        progress.stage("Correcting the Gaussian")
        return corrected.recentred(self.survey.target, found, self.rng)

    def _require_peak(self) -> None:
        if not self.survey.gaussians:
            raise Unsuited(diagnosis.no_mode(self.bound, self.survey.peak))
        require_draws(self.request.count, self.density.size)

    def _gaussian(self) -> Fit:
        peak = self.survey.peak
        if not peak.is_maximum:
            raise LaplaceError(
                f"There is no Gaussian approximation: {diagnosis.no_mode(self.bound, peak)}. "
                'The default, `method="auto"`, does not need one.'
            )
        self._require_peak()
        fit = corrected.textbook_fit(self.survey.target, self._probe, textbook_log_normalizer(peak), self.request)
        return self._from_survey(replace(fit, check=fit.check.failing(self.survey.complication)))

    def _gaussian_if_exact(self) -> Fit | None:
        peak = self.survey.peak
        is_worth_trying = peak.is_maximum and not self.survey.complication
        return (
            self._gaussian()
            if is_worth_trying and corrected.looks_exact(self._probe, textbook_log_normalizer(peak))
            else None
        )

    def _recentred(self) -> Fit | None:
        self._require_peak()
        found, is_last_chance = self.survey, self.density.size > importance.MOST_DIMENSIONS
        if not is_last_chance and (found.complication or not self._recentred_probe.check(margin=-2, slack=1.5).passed):
            return None
        fit = corrected.gaussian_fit(found.target, self._recentred_probe, self.request)
        return self._from_survey(replace(fit, check=fit.check.failing(found.complication)))

    def _importance(self) -> Fit | None:
        found = self.survey
        if not found.gaussians or self.density.size > importance.MOST_DIMENSIONS:
            return None
        gaussians = found.gaussians if len(found.gaussians) > 1 else [self._recentred_probe.gaussian]
        progress.stage("Importance sampling")
        fit = importance.importance_fit(
            found.target, importance.mixture_of(gaussians, list(found.shares), found.tails), self.request
        )
        if fit and not found.is_complete:
            fit = replace(fit, check=fit.check.failing(found.complication))
        return fit and self._from_survey(fit)

    def _from_survey(self, fit: Fit) -> Fit:
        normalizer = Estimate(fit.log_normalizer.value + np.log(self.survey.copies), fit.log_normalizer.se)
        return replace(
            fit,
            log_normalizer=normalizer,
            copies=self.survey.copies,
            notes={"note": self.survey.note} if self.survey.note else {},
        )

    def _nested(self) -> Fit:
        if self.peak and (len(self.survey.gaussians) > 1 or self.survey.copies > 1):
            raise Unsuited(f"the posterior has {len(self.survey.gaussians) * self.survey.copies} modes")
        fit = integrate_out(self.bound, self.density, self.start, self.wanted, self.options, self.request)
        # Only hyperparameters can account for a heavy tail.
        return (
            replace(fit, check=fit.check.failing(self.survey.complication))
            if fit.method == "corrected" and self.peak
            else fit
        )

    def _guide(self) -> None:
        """An approximation for NUTS to start from, which also rules out an improper posterior."""
        if is_multilevel(self.bound):
            self._failed.append(self._nested())
        else:
            self._require_peak()

    def _guiding_draws(self) -> Array | None:
        """Draws of the approximation whose scales and correlations NUTS can most rely on, if any."""
        for fit in self._failed:
            if fit.method == "nested" and fit.draws.shape[1] == self.density.size:
                return fit.draws
        if not (self.peak and self.peak.is_maximum and len(self.survey.gaussians) == 1):
            return None
        found = self._recentred_probe
        return found.gaussian.sample(4_000, self.rng)[0] if found.is_valid and found.roughness.max() < 3 else None

    def _nuts(self, reason: str) -> Fit:
        note = f"Sampled with NUTS, because {reason}."
        if self.options.method == "auto":
            logger.warning(note)
        whitening = Whitening.for_density(self.density, self.start, self._guiding_draws())
        progress.finish()
        fit = nuts_fit(self.bound, whitening, self.options.sampler_arguments(self.rng))
        fit = in_light_of(self.survey, fit, note) if self.peak else replace(fit, notes={"note": note})
        if not fit.check.passed:
            _warn(f'{fit.check.failure}. Try `nuts_kwargs={{"target_accept": 0.99}}`, more `draws` or another form.')
        return with_evidence(self.density, fit, self.rng)


def _badness(fit: Fit) -> float:
    return float(np.nan_to_num(max(fit.check.mean_error, fit.check.scale_error), nan=np.inf))


def _warn(message: str) -> None:
    warnings.warn(message, LaplaceWarning, skip_file_prefixes=(__file__.removesuffix("ladder.py"),))
