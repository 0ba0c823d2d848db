"""Evaluates every candidate of a machine, and settles which faults mask others."""

from collections.abc import Iterable, Sequence

from models.diagnosis.faults import Fault
from models.diagnosis.rules.bearings import evaluate_bearings
from models.diagnosis.rules.candidates import Candidate
from models.diagnosis.rules.context import RuleContext
from models.diagnosis.rules.known_sources import evaluate_frequency, evaluate_motor
from models.diagnosis.rules.lubrication import evaluate_lubrication
from models.diagnosis.rules.meshes import evaluate_eccentricity, evaluate_wear
from models.diagnosis.rules.shafts import ShaftRule
from models.diagnosis.rules.teeth import evaluate_teeth
from models.kinematics import Gear


def evaluate_candidates(context: RuleContext) -> list[Candidate]:
    """Return the candidates of every part that has features in this segment."""
    features = context.features
    if not context.rows:
        return []
    entries = (e for e in features.plan.frequencies if e.name in features.lines and not e.ignore)
    named = [evaluate_frequency(context, entry) for entry in entries]
    if not features.speeds_hz:
        return named
    motor = evaluate_motor(context)
    teeth = evaluate_teeth(context)
    bearings = evaluate_bearings(context, [tooth for tooth in teeth if tooth.finding])
    wear = [
        evaluate_wear(context, gears)
        for gears in features.plan.meshes
        if gears[0] in features.gears
    ]
    # A damaged tooth has a line at every harmonic of its shaft, and an eccentric gear at the first.
    eccentricities = [
        _mask_candidate(
            candidate,
            _find_on_shaft(context, teeth, _get_gear(context, candidate).shaft)
            or _find_larger_sidebands(context, teeth, candidate),
        )
        for candidate in evaluate_eccentricity(context, wear)
    ]
    shafts = []
    for shaft in features.shafts:
        for candidate in ShaftRule(context, shaft).evaluate_candidates(
            _find_present([*teeth, *eccentricities, *bearings])
        ):
            causes = [*teeth, *eccentricities] if candidate.fault.mode == "imbalance" else teeth
            finding, max_mm_s = candidate.finding, context.thresholds.max_masked_mm_s
            is_large = (
                finding
                and finding.metrics["velocity_mm_s"] >= max_mm_s
                and not candidate.signature.broadband_hz
            )
            shafts.append(
                _mask_candidate(
                    candidate, None if is_large else _find_on_shaft(context, causes, shaft)
                )
            )
    wear = [
        _mask_candidate(c, _find_on_slower_mesh(context, [*wear, *eccentricities], c)) for c in wear
    ]
    # Impacts raise the floor even while they are too weak or too irregular to be named.
    min_margin_db = -2 * context.thresholds.hysteresis_db
    suspected = (c.fault for c in (*teeth, *bearings) if c.evidence.margin_db > min_margin_db)
    looseness = [candidate for candidate in shafts if candidate.signature.broadband_hz]
    impacts = _find_present([*teeth, *bearings, *looseness]) or next(suspected, None)
    lubrication = [
        _mask_candidate(candidate, impacts) for candidate in evaluate_lubrication(context)
    ]
    return [*teeth, *eccentricities, *wear, *shafts, *bearings, *motor, *named, *lubrication]


def _get_gear(context: RuleContext, candidate: Candidate) -> Gear:
    return context.features.plan.gears[candidate.fault.parts[0]].gear


def _find_present(candidates: Iterable[Candidate]) -> Fault | None:
    return next((c.finding.fault for c in candidates if c.finding and c.is_present), None)


def _find_on_shaft(
    context: RuleContext, candidates: Sequence[Candidate], shaft: str
) -> Fault | None:
    """Return a present fault among the gears' `candidates` whose gear is on `shaft`."""
    return _find_present(
        c for c in candidates if c.finding and _get_gear(context, c).shaft == shaft
    )


def _find_larger_sidebands(
    context: RuleContext, teeth: Sequence[Candidate], eccentricity: Candidate
) -> Fault | None:
    """Return present tooth damage whose many sidebands are about as large as `eccentricity`."""
    min_db = eccentricity.levels_db.max() - context.thresholds.increase_db
    return _find_present(tooth for tooth in teeth if tooth.levels_db[:, 0].max() >= min_db)


def _find_on_slower_mesh(
    context: RuleContext, candidates: Sequence[Candidate], wear: Candidate
) -> Fault | None:
    """Return a present fault of a slower mesh whose harmonics include all those of `wear`."""
    order, plans = _get_gear(context, wear).mesh_order, context.features.plan.gears
    slower = (c for c in candidates if c.finding and _get_gear(context, c).mesh_order < order / 1.5)
    return _find_present(c for c in slower if plans[c.fault.parts[0]].has_mesh_harmonic(order))


def _mask_candidate(candidate: Candidate, cause: Fault | None) -> Candidate:
    return candidate.mask_by(cause) if cause and candidate.finding else candidate
