"""Compute the accuracy results in docs/models.md with `gearwatch evaluate`.

    python -m benchmarks.accuracy DATA OUT [PATTERN...]

DATA contains phm2009/. Each result is cached in OUT. Patterns such as `spectral.*` select
experiments. The default is all but `cs-lamrnet.full*`, which need a GPU, and takes about three
hours on one core.
"""

import json
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from models.bundle import HEALTHY
from models.metrics import UNKNOWN_STATE_NAME

CLI_COMMAND = [sys.executable, "-m", "edge"]
NARROW_OPTIONS = "--model cs-lamrnet --option preset=narrow"
FULL_OPTIONS = "--model cs-lamrnet --hold-out run=2 --noise-sweep"
OPT_IN_PATTERN = "cs-lamrnet.full*"
HOLD_OUTS = {
    "run": "--hold-out run --noise-sweep",
    "speed": "--hold-out speed",
    "load": "--hold-out load",
    "case": "--hold-out case=2,3,4,5,6",
}
EXPERIMENT_2 = "--protocol paper --where load=Low --where speed=30,40,50 --channels input"


def list_experiments() -> dict[str, tuple[str, str]]:
    """Return the data set and the `evaluate` options of each experiment, by name."""
    table = {
        f"csam-mscnn.paper-{seed}": ("helical", f"--model csam-mscnn {EXPERIMENT_2} --seed {seed}")
        for seed in range(3)
    }
    for name, hold_out in HOLD_OUTS.items():
        for model in ("spectral", "csam-mscnn", "ridge"):
            table[f"{model}.{name}"] = ("helical", f"--model {model} {hold_out}")
    table["spectral.one-channel"] = ("helical", "--hold-out run --channels input")
    table["spectral.case-one-load"] = ("helical", f"{HOLD_OUTS['case']} --where load=Low")
    table["spectral.case-one-run"] = ("helical", f"{HOLD_OUTS['case']} --where run=1")
    table["cbam.run"] = (
        "helical",
        f"--model csam-mscnn --option attention=cbam {HOLD_OUTS['run']}",
    )
    one_run = f"{NARROW_OPTIONS} --hold-out run=2 --noise-sweep"
    return table | {
        "cbam.paper-0": ("helical", f"--model csam-mscnn --option attention=cbam {EXPERIMENT_2}"),
        "cs-lamrnet.run": ("helical-sparse", one_run),
        "cs-lamrnet.run-no-cs": ("helical-sparse", f"{one_run} --option compressed_sensing=false"),
        "cs-lamrnet.case": ("helical-sparse", f"{NARROW_OPTIONS} --hold-out case=2"),
        "cs-lamrnet.full": ("helical-sparse", FULL_OPTIONS),
        "cs-lamrnet.full-no-cs": (
            "helical-sparse",
            f"{FULL_OPTIONS} --option compressed_sensing=false",
        ),
        "cs-lamrnet.full-constant": (
            "helical-sparse",
            f"{FULL_OPTIONS} --option schedule=constant",
        ),
        "simulated.paper": ("simulated", "--model csam-mscnn --protocol paper"),
        "simulated.compound": ("simulated", "--hold-out kind=compound"),
        "simulated.compound-no-mixing": ("simulated", "--hold-out kind=compound --option mixing=0"),
        "simulated.compound-csam": ("simulated", "--hold-out kind=compound --model csam-mscnn"),
    }


def prepare_inputs(data_set: str, data_directory: Path, output_directory: Path) -> list[str]:
    """Return the config and manifest paths of `data_set`, generating the files if necessary."""
    if data_set == "helical-sparse":  # non-overlapping windows cut the scoring time to a quarter
        config, manifest = prepare_inputs("helical", data_directory, output_directory)
        (output_directory / "sparse.yaml").write_text(
            Path(config).read_text() + "    window: {hop: 2048}\n"
        )
        return [str(output_directory / "sparse.yaml"), manifest]
    if data_set != "simulated":
        return [
            str(data_directory / "phm2009" / f"{data_set}.{suffix}") for suffix in ("yaml", "csv")
        ]
    directory = output_directory / "simulated"
    if not directory.exists():
        subprocess.run([*CLI_COMMAND, "simulate", "--out", str(directory)], check=True)
    return [str(directory / "rig.yaml"), str(directory / "manifest.csv")]


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.2f}"


def main(data_directory: Path, output_directory: Path, patterns: list[str]) -> None:
    """Run the experiments that match `patterns` and print one line of results for each."""
    output_directory.mkdir(parents=True, exist_ok=True)
    print(
        "experiment: window / verdict exact match; faulty predicted as healthy; "
        "predicted with an absent fault; by noise level"
    )
    for name, (data_set, options) in list_experiments().items():
        is_selected = any(fnmatch(name, pattern) for pattern in patterns)
        if not is_selected and (patterns or fnmatch(name, OPT_IN_PATTERN)):
            continue
        result_path = output_directory / f"{name}.json"
        if not result_path.exists():
            command = [
                *CLI_COMMAND,
                "evaluate",
                *prepare_inputs(data_set, data_directory, output_directory),
                *options.split(),
                "--json",
            ]
            result_path.write_bytes(
                subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            )
        scores = json.loads(result_path.read_text())
        levels = [
            f"{format_percent(level['window'])} / {format_percent(level['verdict'])}"
            for level in scores["noise"]
        ]
        noise_results = [
            f"{n['snr_db']:g} dB {text}"
            for n, text in zip(scores["noise"], levels, strict=True)
            if n["snr_db"]
        ]
        confusion = scores["verdict"]["confusion"]
        false_fault_ratio = sum(
            count
            for label, row in confusion.items()
            for predicted, count in row.items()
            if predicted not in (HEALTHY, UNKNOWN_STATE_NAME)
            and set(predicted.split("+")) - set(label.split("+"))
        ) / max(1, scores["verdict"]["count"])
        missed = format_percent(scores["verdict"]["missed_as_healthy"])
        columns = [levels[0], missed, format_percent(false_fault_ratio), ", ".join(noise_results)]
        print(f"{name}: {'; '.join(columns)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
