"""The work of `saddlecast train-network`: from files of images to a run's folder, and then to its report."""

from dataclasses import dataclass

from torch import nn

from saddlecast._core.outcome import ComputationError
from saddlecast.torch import _distributed
from saddlecast.torch._data.image_sets import ImageSet, ImageSource, record_images
from saddlecast.torch._networks import new_network
from saddlecast.torch._reports.findings import examine
from saddlecast.torch._reports.page import REPORT_FILES, NetworkReport
from saddlecast.torch._training.folder import RunFolder
from saddlecast.torch._training.loop import train
from saddlecast.torch._training.named_recipes import NAMED, TUNED_NETWORKS
from saddlecast.torch._training.objective import TARGETED_METHODS
from saddlecast.torch._training.recipes import Recipe, as_settings, threat_of
from saddlecast.torch._training.record import Training

from .own_models import build_model, read_weights
from .shared import NetworkOptions, check_fit, read_runs, usual_radii


@dataclass(frozen=True, kw_only=True)
class TrainNetworkOptions(NetworkOptions):
    """The command's options. One that is named after a field of `Recipe` changes that field, unless it is `None`."""

    recipe: str | None
    network: str | None
    validation_images: int
    resume: bool
    method: str | None
    worst: str | None
    epochs: float | None
    batch_size: int | None
    learning_rate: float | None
    smoothing: float | None
    targets: int | None
    attack_steps: int | None
    step_size: float | None
    precision: str | None

    @property
    def recipe_changes(self) -> dict[str, object]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value for name, value in given.items() if name in Recipe.__dataclass_fields__}


@dataclass(frozen=True)
class TrainedNetwork:
    """A finished run, with the test images that it has not seen."""

    model: nn.Module
    run: Training
    dataset: str
    test: ImageSet
    class_names: list[str] | None
    options: TrainNetworkOptions

    def examine(self) -> NetworkReport:
        """Attack and certify the network at the radius that it was trained for."""
        recipe = self.run.recipe
        findings = examine(
            self.model,
            self.test.data,
            radius=recipe.radius,
            norm=recipe.norm,
            radii=usual_radii(self.dataset, recipe.norm),
            time_limit=self.options.time_limit,
            seed=self.options.seed,
            class_names=self.class_names,
        )
        return NetworkReport(findings, self.dataset, read_runs([self.options.out, *self.options.compare]))


def train_network(options: TrainNetworkOptions) -> TrainedNetwork | None:
    """Train, and write the run's folder. Of several processes, only the first gets the network to report on."""
    source = options.image_source()
    _check_options(options, source)
    device = _distributed.resolve_device(options.device)
    read_runs(options.compare)  # A wrong folder should not come to light only after the training.

    _distributed.join_group(device)
    folder = RunFolder(options.out, outdated=REPORT_FILES)

    images = source.read("train")
    name = options.recipe or _resumed_recipe(folder, options, source, images) or _default_recipe(options)
    recipe = _recipe(name, options, source, images)
    model = _starting_model(name, options, recipe, images).to(device)
    images = images.in_order_of(model)
    source = source.like(images)
    test = source.read("test").sample(options.test_images)
    class_names = check_fit(model, test)
    training, validation = images.split(min(options.validation_images, len(images) // 10))
    del images  # The two parts are copies.

    _distributed.from_rank_zero(options.prepare_out)
    held_out = validation.data if len(validation) else None
    with folder.claimed():
        _distributed.from_rank_zero(lambda: record_images(options.out, source))
        run = train(
            model, training.data, recipe, validation=held_out, folder=folder, resume=options.resume, seed=options.seed
        )
    if not run.success:
        raise ComputationError("Training diverged, so there is no report.")
    if _distributed.rank() != 0:
        return None
    return TrainedNetwork(model, run, source.dataset, test, class_names, options)


def _check_options(options: TrainNetworkOptions, source: ImageSource) -> None:
    if options.builder and options.network:
        raise ValueError("--model and --network both choose the architecture. Leave one out.")
    has_other_norm = options.norm not in (None, Recipe.norm)
    if options.radius is None and (source.is_own or has_other_norm):
        raise ValueError("The recipes have no radius for your own images or for the l2 norm. Give one with --radius.")


def _resumed_recipe(
    folder: RunFolder, options: TrainNetworkOptions, source: ImageSource, images: ImageSet
) -> str | None:
    """The name of the recipe that is nearest to the settings of the run to resume, if there is one."""
    saved = folder.checkpoint(resume=True) if options.resume else None
    if saved is None:
        return None

    def differences(name: str) -> int:
        settings = as_settings(_recipe(name, options, source, images))
        return sum(saved["run"].get(key, value) != value for key, value in settings.items())

    return min(NAMED["mnist"], key=differences)


def _default_recipe(options: TrainNetworkOptions) -> str:
    """`fast`, unless the options belong to another recipe."""
    if options.method is None:
        return "fast" if options.smoothing is None and options.targets is None else "quick"
    if options.method in TARGETED_METHODS:
        return "quick"
    return "certified" if options.method == "ibp" else "fast"


def _recipe(name: str, options: TrainNetworkOptions, source: ImageSource, images: ImageSet) -> Recipe:
    """The named recipe with the user's changes. Own images take that of MNIST if they are grey, or else CIFAR-10's."""
    changes = options.recipe_changes
    if options.learning_rate is not None and options.recipe is None:
        changes["scale_rates"] = False  # As in `Recipe`, a rate that is given holds for every layer.
    if not source.is_own:
        return Recipe.named(name, dataset=source.dataset, **changes)
    nearest = "mnist" if images.shape[0] == 1 else "cifar10"
    # No augmentation, since the images may not survive a mirror.
    return Recipe.named(name, dataset=nearest, augment=False, **changes)


def _starting_model(recipe_name: str, options: TrainNetworkOptions, recipe: Recipe, images: ImageSet) -> nn.Module:
    if options.builder:
        model = build_model(options.builder, images.classes, seed=options.seed)
    else:
        name = options.network or TUNED_NETWORKS.get("certified" if recipe.method == "ibp" else recipe_name)
        model = new_network(name, images.shape, images.classes, seed=options.seed, radius=threat_of(recipe).radius)
    if options.weights:
        read_weights(model, options.weights)
    return model
