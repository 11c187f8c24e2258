"""`saddlecast evaluate-network`."""

from pathlib import Path
from typing import Any

import click

from saddlecast._io.storage import make_writable_folder

from ._networks import fraction, own_options, report, shared_options
from ._options import COUNT, out_option

_ATTACKS = {None: [], "apgd": ["apgd"], "full": ["autoattack"]}


@click.command("evaluate-network")
@click.argument("model_dir", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False)
@shared_options
@own_options
@click.option("--radii", metavar="R,R,…", help="The radii of the table. [default: 0 to 0.4, or to twice the radius]")
@click.option(
    "--autoattack",
    type=click.Choice(["apgd", "full"]),
    help="Add AutoAttack's two gradient attacks, or all four. Needs the package pyautoattack.",
)
@click.option("--batch-size", type=COUNT, default=128, help="Images attacked at once.")
@out_option("evaluate-network", "report.html and evaluation.json")
def command(model_dir: Path | None, builder: str | None, weights: Path | None, out: Path, **options: Any) -> None:
    """Bracket a network's robust accuracy between what is proved and what attacks leave.

    MODEL_DIR is a folder that train-network wrote. For a model of your own give --model, and with it MODEL_DIR or
    --weights unless the function loads them.
    """
    import saddlecast.torch  # noqa: F401  First, since it says what to install.
    from saddlecast.torch import _distributed, load_network
    from saddlecast.torch._data.image_sets import ImageSource, read_test_images
    from saddlecast.torch._files import read_network
    from saddlecast.torch._own_models import build_model, is_run, read_weights
    from saddlecast.torch._reports.findings import check_fit, examine, read_runs, usual_radii
    from saddlecast.torch._training.record import RECORD

    if model_dir and weights:
        raise ValueError("MODEL_DIR and --weights both give the weights. Leave one out.")
    weights = model_dir or weights
    path, stored = read_network(weights) if weights and is_run(weights) else (None, {})
    run = path.parent if path else None
    if not builder and not stored.get("architecture"):
        lack = f"{weights} holds weights but no architecture." if weights else "There is no MODEL_DIR."
        raise ValueError(f"{lack} Name the function that builds the model, with --model module:function.")
    radius, norm = _threat(options["radius"], options["norm"], stored.get("recipe"))
    try:
        radii = options["radii"] and [fraction(word) for word in options["radii"].split(",")]
    except ValueError as error:
        raise ValueError(f"--radii takes radii with commas between them, such as 0,0.1,0.2: {error}") from None
    device = _distributed.resolve_device(options["device"])
    source = ImageSource.of(*(options[name] for name in ("dataset", "data", "image_size", "channels")))
    every = read_test_images(source, run)
    model = build_model(builder, every.classes, seed=options["seed"]) if builder else load_network(path or "")
    if builder and weights:
        read_weights(model, weights)
    test = every.in_order_of(model).split(options["test_images"])[1]
    settings = {name: options[name] for name in ("seed", "batch_size")}
    settings["class_names"] = check_fit(model.to(device), test)
    if options["compare"] and not run:
        raise ValueError("--compare draws other runs beside the model's own, so it needs MODEL_DIR.")
    runs = read_runs([run, *options["compare"]] if run and (options["compare"] or (run / RECORD).exists()) else [])
    make_writable_folder(out)
    attacks = ["fgsm", "pgd", "targeted", *_ATTACKS[options["autoattack"]]]
    radii = radii or usual_radii(source.dataset, norm)
    findings = examine(model, test.data, radius=radius, norm=norm, radii=radii, attacks=attacks, **settings)
    report(findings, out, source.dataset, runs)


def _threat(radius: float | None, norm: str | None, recipe: dict[str, Any] | None) -> tuple[Any, str]:
    """The radius and the norm that were given, or else those that the network was trained for."""
    if radius is not None:
        return radius, norm or (recipe["norm"] if recipe else "linf")
    if recipe is None:
        raise ValueError("Say how far an attack may move a pixel, as with --radius 8/255.")
    if norm not in (None, recipe["norm"]):
        raise ValueError(f"The network was trained for the {recipe['norm']} norm. Give a --radius for {norm}.")
    return recipe["radius"], recipe["norm"]
