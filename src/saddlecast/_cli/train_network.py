"""`saddlecast train-network`."""

from pathlib import Path
from typing import Any

import click

from ._networks import own_options, report, shared_options
from ._options import out_option


@click.command("train-network")
@shared_options
@own_options
@click.option(
    "--recipe",
    type=click.Choice(["fast", "certified", "quick", "paper"]),
    default="quick",
    help="fast is the most robust on a laptop, and certified gives proofs. quick and paper use Smoothed-GDA.",
)
@click.option(
    "--network", type=click.Choice(["stridednet", "intervalnet", "convnet", "resnet"]), help="[default: the recipe's]"
)
@click.option(
    "--method", type=click.Choice(["pgd", "fgsm", "ibp", "smoothed-gda", "hard-max"]), help="The loss of an image."
)
@click.option("--worst-class", "worst", flag_value="class", help="Train for the worst class, not for the average.")
@click.option("--epochs", type=float, help="Passes over the data; may be a fraction.")
@click.option("--batch-size", type=int, help="Images in a step, over all processes.")
@click.option("--learning-rate", type=float, help="Adam's peak rate.")
@click.option("--smoothing", type=float, help="p, the weight of the proximal term.")
@click.option("--targets", type=int, help="How many wrong classes to attack towards.")
@click.option("--attack-steps", type=int, help="The steps of each training attack.")
@click.option("--step-size", type=float, help="A constant step for those attacks.")
@click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16", "float16"]), help="Of training.")
@click.option(
    "--validation-images",
    type=click.IntRange(0),
    default=1000,
    help="Hold out this many training images, at most a tenth, to choose the best weights.",
)
@click.option("--resume", is_flag=True, help="Go on from the checkpoint in the output folder, if there is one.")
@out_option("train-network", "the network and its report")
def command(
    dataset: str | None,
    data: Path,
    builder: str | None,
    weights: Path | None,
    test_images: int,
    compare: tuple[Path, ...],
    device: str,
    seed: int,
    recipe: str,
    network: str | None,
    validation_images: int,
    resume: bool,
    out: Path,
    **changes: Any,
) -> None:
    """Train a robust image classifier, and report on it.

    Options with no default here take the recipe's. Start the command with torchrun to use several processes.
    """
    import saddlecast.torch  # noqa: F401  First, since it says what to install.
    from saddlecast._core.outcome import ComputationError
    from saddlecast.torch import Recipe, _distributed, train
    from saddlecast.torch._data.image_sets import ImageSource, record_images
    from saddlecast.torch._networks import new_network
    from saddlecast.torch._own_models import build_model, read_weights
    from saddlecast.torch._reports.findings import check_fit, examine, read_runs, usual_radii
    from saddlecast.torch._training.recipes import TUNED_NETWORKS

    source = ImageSource.of(dataset, data, changes.pop("image_size"), changes.pop("channels"))
    changes = {name: value for name, value in changes.items() if value is not None}
    if builder and network:
        raise ValueError("--model and --network both choose the architecture. Leave one out.")
    is_own = source.dataset in ("npz", "folder")
    if "radius" not in changes and (is_own or changes.get("norm", Recipe.norm) != Recipe.norm):
        raise ValueError("The recipes have no radius for your own images or for the l2 norm. Give one with --radius.")
    torch_device = _distributed.resolve_device(device)
    read_runs(compare)  # A wrong folder should not come to light only after the training.
    images = source.read("train")
    like = source.dataset if not is_own else "mnist" if images.shape[0] == 1 else "cifar10"
    own_images = {"augment": False} if is_own else {}  # They may not survive a mirror.
    settings = Recipe.named(recipe, dataset=like, **own_images, **changes)
    if builder:
        model = build_model(builder, images.classes, seed=seed)
    else:
        network = network or TUNED_NETWORKS.get("certified" if settings.method == "ibp" else recipe)
        model = new_network(network, images.shape, images.classes, seed=seed, radius=settings.radius)
    if weights:
        read_weights(model, weights)
    images = images.in_order_of(model)
    source = source.like(images)
    test = source.read("test").split(test_images)[1]
    names = check_fit(model.to(torch_device), test)
    training, validation = images.split(min(validation_images, len(images) // 10))
    del images

    _distributed.join_group(torch_device)
    _distributed.from_rank_zero(lambda: record_images(out, source))
    held = validation.data if len(validation) else None
    run = train(model, training.data, settings, validation=held, folder=out, resume=resume, seed=seed)
    if not run.success:
        raise ComputationError("Training diverged, so there is no report.")
    if _distributed.rank() == 0:
        click.echo(f"{run.message} It took {run.seconds:,.0f} s.")
        radius, norm, radii = settings.radius, settings.norm, usual_radii(source.dataset, settings.norm)
        findings = examine(model, test.data, radius=radius, norm=norm, radii=radii, seed=seed, class_names=names)
        report(findings, out, source.dataset, read_runs([out, *compare]))
