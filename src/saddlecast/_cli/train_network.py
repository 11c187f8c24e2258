"""`saddlecast train-network`."""

from typing import Any

import click

from ._networks import own_options, print_and_save, shared_options
from ._options import out_option


@click.command("train-network")
@shared_options
@own_options
@click.option(
    "--recipe",
    type=click.Choice(["fast", "certified", "quick", "paper"]),
    help="fast is the most robust for its time, and certified gives the best proofs. quick and paper use "
    "Smoothed-GDA. [default: fast, or the one that goes with --method]",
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
def command(**options: Any) -> None:
    """Train a robust image classifier, and report on it.

    Options with no default here take the recipe's. Start the command with torchrun to use several processes.
    """
    from saddlecast.torch.commands.training import TrainNetworkOptions, train_network

    trained = train_network(TrainNetworkOptions(**options))
    if trained is not None:
        click.echo(f"{trained.run.message} It took {trained.run.seconds:,.0f} s.")
        print_and_save(trained.examine(), options["out"])
