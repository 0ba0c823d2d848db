"""Matching of detected faults against the labels in a manifest."""

import re
from collections.abc import Iterable, Sequence

from models.diagnosis.faults import DEFECT, DetectorName, Fault
from models.kinematics import BEARING_MODES, Gearbox
from models.known_sources import MOTOR

GEAR_MODES = ("tooth_damage", "wear", "eccentricity")
# A lookahead for a word that refers to a gear, which `worn_belt` and `eccentric_rotor` lack.
GEAR_WORD = r"^(?=.*(gear|pinion|wheel|mesh|tooth|teeth|\d+t(_|$)))"
TOOTH_COUNT = re.compile(r"(?:^|_)(\d{1,9})t(?:_|$)")
# The first pattern that is found in a label gives its possible modes.
MODES_BY_PATTERN = {
    r"^(motor_)?electrical(_fault)?$|rotor_bar|(^|_)stator($|_)": {"electrical"},
    r"^increase$": {"increase"},
    r"lubric|(^|_)lube($|_)": {"lubrication"},
    r"inner|bpfi|^irf?$": {"inner_race"},
    r"outer|bpfo|^orf?$": {"outer_race"},
    r"ball|roll(er|ing)|bsf": {"rolling_element"},
    r"cage|ftf": {"cage"},
    r"bearing|defect": {*BEARING_MODES, DEFECT},
    rf"^eccentric(ity)?$|{GEAR_WORD}.*eccentric": {"eccentricity"},
    r"^wear$": {"wear"},
    rf"^worn$|{GEAR_WORD}.*(worn|wear)": {"wear", "tooth_damage"},
    r"tooth|teeth|\d+t$": {"tooth_damage"},
    r"(im|un)balance": {"imbalance"},
    r"misalign": {"misalignment"},
    r"loose": {"looseness"},
}


def normalize_label(text: str) -> str:
    """Return `text` in lower case, with each run of whitespace replaced by an underscore."""
    return "_".join(text.casefold().split())


def get_label_modes(label: str) -> set[str]:
    """Return the fault modes that `label` may denote; empty if it is not recognized."""
    mode_text = label.rpartition(".")[2]
    return next((m for words, m in MODES_BY_PATTERN.items() if re.search(words, mode_text)), set())


def find_unmatchable_labels(
    labels: Iterable[str], parts: Iterable[str], channels: Iterable[str] = ()
) -> list[str]:
    """Return the labels that no physics finding on `parts` or `channels` can match.

    Empty `channels` means that their names are unknown, so that any name is accepted.
    """
    known_parts, known_channels = (set(map(normalize_label, names)) for names in (parts, channels))

    def is_matchable(label: str) -> bool:
        subject, modes = label.rpartition(".")[0], get_label_modes(label)
        if modes == {"electrical"}:
            return MOTOR in known_parts and subject in ("", MOTOR)
        if not subject or not modes:
            return bool(modes)
        if modes == {"lubrication"}:
            return not known_channels or subject in known_channels
        return subject in known_parts or known_parts.issuperset(subject.split("/"))

    return sorted({label for label in labels if not is_matchable(label)})


def is_on_part(label: str, fault: Fault, gearbox: Gearbox | None = None) -> bool:
    """Return whether `label` applies to a part of `fault`.

    `b1.inner_race` applies to bearing `b1`, `chipped_24t` to a gear with 24 teeth, and `inner_race`
    to any part. If `gearbox` is given, `idler_inner_race` applies to the parts on shaft `idler`.
    """
    if subject := label.rpartition(".")[0]:
        parts, label_parts = set(map(normalize_label, fault.parts)), set(subject.split("/"))
        # The parts of `wear` form one mesh. Those of any other mode are alternatives.
        is_shared = label_parts <= parts if fault.mode == "wear" else bool(label_parts & parts)
        return subject in parts or is_shared
    # Neither a channel nor the motor has a shaft or teeth in the drive train.
    if fault.mode in ("lubrication", "electrical") or not fault.parts:
        return True
    return any(
        _matches_shaft(label, part, gearbox)
        and (fault.mode not in GEAR_MODES or _matches_tooth_count(label, part, gearbox))
        for part in fault.parts
    )


def _matches_tooth_count(label: str, part: str, gearbox: Gearbox | None) -> bool:
    """Return whether the gear `part` has the tooth count in `label`, or `label` has none."""
    if not (match := TOOTH_COUNT.search(label)):
        return True
    tooth_count = int(match[1])
    if gearbox:  # the name of a planetary member has no tooth count
        return any(gear.name == part and gear.teeth == tooth_count for gear in gearbox.gears)
    return part.endswith(f"_{tooth_count}t")


def _matches_shaft(label: str, part: str, gearbox: Gearbox | None) -> bool:
    """Return whether `part` belongs to the shaft that `label` begins with, or it begins with none.

    A prefix counts only if the rest of `label` denotes a fault, so a shaft named `inner` does not
    restrict `inner_race`.
    """
    if not gearbox:
        return True
    label_shafts = [
        shaft
        for shaft in gearbox.shaft_orders
        if label.startswith(prefix := f"{normalize_label(shaft)}_")
        and get_label_modes(label.removeprefix(prefix))
    ]
    if not label_shafts:
        return True
    shaft = max(label_shafts, key=len)
    parents = {gear.name: gear.shaft for gear in gearbox.gears}
    parents |= {b.name: parents.get(b.shaft, b.shaft) for b in gearbox.bearings}
    # The members of a planetary set are named after its driving shaft, whichever shaft holds them.
    is_member = any(
        stage.planetary and stage.driver == shaft and gear.name == part
        for stage in gearbox.stages
        for gear in stage.build_gears(1.0)
    )
    return is_member or parents.get(part, part) == shaft


def is_label_match(label: str, fault: Fault, gearbox: Gearbox | None = None) -> bool:
    """Return whether `fault` has the part and mode of `label`. A model's fault must equal it."""
    if fault.detector == DetectorName.MODEL:
        return fault.mode == label
    return fault.mode in get_label_modes(label) and is_on_part(label, fault, gearbox)


def is_unlocalized_match(label: str, fault: Fault, gearbox: Gearbox | None = None) -> bool:
    """Return whether `fault` is on the bearing of `label`, with its element unidentified."""
    is_bearing = not get_label_modes(label).isdisjoint(BEARING_MODES)
    return fault.mode == DEFECT and is_bearing and is_on_part(label, fault, gearbox)


def get_candidate_defects(label: str, parts: Sequence[str]) -> frozenset[tuple[str, str]]:
    """Return each (part, mode) pair that a model's `label` may denote.

    A word of the label that occurs in some part names, as in `idler_inner_race`, excludes the other
    parts. A label may also name a mesh, as `a/b.wear`, or a channel, as `x.lubrication`.
    """
    subject, modes = label.rpartition(".")[0], get_label_modes(label)
    if subject and modes == {"lubrication"}:
        return frozenset({(subject, "lubrication")})
    if modes == {"electrical"}:
        return frozenset({(MOTOR, "electrical")} if MOTOR in parts else ())
    if "/" in subject and modes == {"wear"}:
        gears = (part for part in parts if f"/{normalize_label(part)}/" in f"/{subject}/")
        return frozenset((gear, "wear") for gear in gears)
    words = {part: set(re.split(r"[\W_]+", normalize_label(part))) for part in parts}
    hints = set(re.split(r"[\W_]+", label)) & set().union(*words.values())
    modes = modes if modes.isdisjoint(BEARING_MODES) else modes | {DEFECT}
    return frozenset((part, mode) for part in parts if hints <= words[part] for mode in modes)
