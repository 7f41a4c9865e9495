"""`train` and `validate` with --from-service."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.errors import HistogateError
from worker.cli.options import actor, err, out, table, track
from worker.cli.outcomes import report_outcome

if TYPE_CHECKING:
    from pipeline.model.bundle import Bundle
    from worker.config.settings import Settings
    from worker.local.held.comparison import Comparison
    from worker.local.held.learning import Learned, ServiceLearning
    from worker.local.training import TrainingOptions

FromService = Annotated[
    bool, typer.Option("--from-service", help="Use the service's diagnoses and kept features instead of a manifest.")
]
IncludeUnstated = Annotated[
    bool, typer.Option("--include-unstated", help="With --from-service: slides that state no tissue are of this one.")
]
SHARED_OPTIONS = {"out_dir", "tissue", "miss_rate", "false_alarm_rate", "prevalence", "config", "as_json"}
SHARED_OPTIONS |= {"name", "replace", "stain", "source", "terms", "model"}
SERVICE_OPTIONS = {"from_service", "include_unstated", "data_dir", "model_in_use"}


def check_options(command: typer.Context) -> None:
    """The features are made already, so an option that says how to read or measure slides would be ignored."""
    is_from_service = command.params["from_service"]
    if is_from_service == bool(command.params["manifest"]):
        raise typer.BadParameter("give either a manifest or --from-service")
    for option in command.command.params:
        source = command.get_parameter_source(option.name or "")
        is_given = source and source.name == "COMMANDLINE" and option.name not in SHARED_OPTIONS
        if is_given and (option.name in SERVICE_OPTIONS) != is_from_service:
            raise typer.BadParameter(
                f"{option.opts[0]} {'cannot go with' if is_from_service else 'needs'} --from-service"
            )


def train_from_service(
    command: typer.Context, settings: "Settings", options: "TrainingOptions", model: Path | None, out_dir: Path
) -> None:
    learning, in_use = _open_learning(command, settings, settings.tissue), _bundle(model)
    _report(learning, lambda: learning.train(options, out_dir, in_use), out_dir)


def validate_from_service(command: typer.Context, settings: "Settings", model: Path | None, out_dir: Path) -> None:
    """`model` does not replace the one in the settings, with which it is compared."""
    bundle = _bundle(model or (None if settings.tissue else settings.model))
    learning = _open_learning(command, settings, settings.tissue or (bundle.card.slide_tissue if bundle else None))
    _report(learning, lambda: learning.validate(bundle, out_dir), out_dir, as_json=command.params["as_json"])


def _bundle(model: Path | None) -> "Bundle | None":
    from pipeline.model.bundle import load_bundle
    from pipeline.model.card import model_folder

    return load_bundle(model_folder(model, Path.cwd())) if model else None


def _open_learning(command: typer.Context, settings: "Settings", tissue: str | None) -> "ServiceLearning":
    from pipeline.training.measuring.thresholds import Rates
    from worker.context import Context
    from worker.local.held.learning import ServiceLearning

    if not tissue:
        raise HistogateError("Say with --tissue which organ the model is for.")
    given = command.params
    rates = Rates(given["miss_rate"], given["false_alarm_rate"])
    context = Context.open(settings)
    return ServiceLearning(context, tissue, rates, given["prevalence"], actor(), given["include_unstated"], track)


def _report(
    learning: "ServiceLearning", learn: Callable[[], "Learned"], out_dir: Path, *, as_json: bool = False
) -> None:
    """Every service holds slides that do not suit, so those are no failure."""
    try:
        learned = learn()
    finally:
        for reason, count in learning.left_out.most_common():
            err.print(f"Left out {count} slide{'s' * (count > 1)}: {reason}")
    outcome, comparison = learned.outcome, learned.comparison
    err.print(f"Used {len(outcome.slides())} slides of {len(outcome.patients)} patients.")
    more = {"left_out": dict(learning.left_out), "comparison": comparison and asdict(comparison)}
    report_outcome(outcome, out_dir, as_json=as_json, more_json=more)
    if not comparison:
        err.print(f"No model is in use for {learning.tissue}, so there is none to compare with.")
    elif not as_json:
        _print_comparison(comparison)


def _print_comparison(comparison: "Comparison") -> None:
    name, cancer, harmless = comparison.model_in_use, comparison.cancer_patients, comparison.harmless_patients
    if cancer or harmless:
        new, in_use = (
            [f"{figure:.3f}" if isinstance(figure, float) else figure for figure in asdict(own).values()]
            for own in (comparison.new, comparison.in_use)
        )
        figures = (figure.replace("_", " ").replace("auc", "AUC") for figure in asdict(comparison.new))
        out.print(f"Compared with the model in use, on the same {cancer} patients with cancer and {harmless} without:")
        out.print(table(["figure", "new model", name], zip(figures, new, in_use, strict=True)))
    else:
        out.print(f"There is no patient on whom it can be compared with the model in use, {name}.")
    notes = [
        comparison.auc_gain
        and "The new model's AUC differs by {:+.3f} to {:+.3f} (95% interval).".format(*comparison.auc_gain),
        comparison.trained_on_patients
        and f"{comparison.trained_on_patients} patients are not compared, because {name} was trained on them.",
        comparison.unscored_patients
        and f"{comparison.unscored_patients} patients are not compared, because {name} has no score for them.",
        comparison.caveat and f"About {name}: {comparison.caveat}",
    ]
    for note in filter(None, notes):
        out.print(note, soft_wrap=True)
