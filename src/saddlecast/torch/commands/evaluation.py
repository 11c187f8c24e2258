"""The work of `saddlecast evaluate-network`: from a stored network and files of images to a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from saddlecast.torch import _distributed
from saddlecast.torch._data.image_sets import read_test_images
from saddlecast.torch._files import NETWORK, StoredNetwork, read_network
from saddlecast.torch._reports.findings import examine
from saddlecast.torch._reports.page import NetworkReport
from saddlecast.torch._threat import Radius
from saddlecast.torch._training.record import RECORD, Training

from .own_models import OnnxImageNetwork, build_model, is_run, read_weights
from .shared import NetworkOptions, check_fit, read_runs, usual_radii

_AUTOATTACK = {None: [], "apgd": ["apgd"], "full": ["autoattack"]}


@dataclass(frozen=True, kw_only=True)
class EvaluateNetworkOptions(NetworkOptions):
    """The command's argument and options."""

    model_dir: Path | None
    radii: Sequence[float]
    autoattack: str | None
    batch_size: int


def evaluate_network(options: EvaluateNetworkOptions) -> NetworkReport:
    """Attack and certify the network. Every input is checked first, and so is the folder for the report."""
    if options.model_dir and options.weights:
        raise ValueError("MODEL_DIR and --weights both give the weights. Leave one out.")
    weights = options.model_dir or options.weights
    stored = read_network(weights) if weights and is_run(weights) else None
    is_onnx = weights is not None and weights.suffix.lower() == ".onnx"
    if is_onnx and options.builder:
        raise ValueError(f"{weights} holds its own architecture. Leave --model out.")
    if not (options.builder or is_onnx or (stored and stored.architecture)):
        lack = f"{weights} holds weights but no architecture." if weights else "There is no MODEL_DIR."
        raise ValueError(f"{lack} Name the function that builds the model, with --model module:function.")
    run_folder = stored.path.parent if stored else None
    radius, norm = _radius_and_norm(options, stored)
    device = _distributed.resolve_device(options.device)

    source = options.image_source()
    images = read_test_images(source, run_folder)
    if options.builder:
        model = _own_model(options.builder, weights, images.classes, options.seed)
    elif stored:
        model = stored.build()
    else:
        assert weights is not None
        model = OnnxImageNetwork(weights, images.shape)
    test = images.in_order_of(model).sample(options.test_images)
    class_names = check_fit(model.to(device), test)
    runs = _runs_to_draw(run_folder, options.compare)
    _check_not_another_run(options.out, run_folder)
    options.prepare_out()

    findings = examine(
        model,
        test.data,
        radius=radius,
        norm=norm,
        radii=options.radii or usual_radii(source.dataset, norm),
        attacks=["fgsm", "pgd", "targeted", *_AUTOATTACK[options.autoattack]],
        time_limit=options.time_limit,
        seed=options.seed,
        batch_size=options.batch_size,
        class_names=class_names,
    )
    return NetworkReport(findings, source.dataset, runs)


def _radius_and_norm(options: EvaluateNetworkOptions, stored: StoredNetwork | None) -> tuple[Radius, str]:
    """Those that were given, or else those that the network was trained for."""
    if stored is None:
        if options.radius is None:
            raise ValueError("Say how far an attack may move a pixel, as with --radius 8/255.")
        return options.radius, options.norm or "linf"
    if options.radius is not None:
        return options.radius, options.norm or stored.norm
    if options.norm not in (None, stored.norm):
        raise ValueError(f"The network was trained for the {stored.norm} norm. Give a --radius for {options.norm}.")
    return stored.radius, stored.norm


def _check_not_another_run(out: Path, own: Path | None) -> None:
    if (out / NETWORK).exists() and not (own and own.samefile(out)):
        raise ValueError(f"{out} holds another network, whose report this would replace. Give another folder as --out.")


def _own_model(builder: str, weights: Path | None, classes: int, seed: int) -> nn.Module:
    model = build_model(builder, classes, seed=seed)
    if weights:
        read_weights(model, weights)
    return model


def _runs_to_draw(own: Path | None, others: Sequence[Path]) -> dict[str, Training]:
    """The network's own run, if its record is there, and then those to compare it with."""
    if own is None:
        if others:
            raise ValueError("--compare draws other runs beside the model's own, so it needs MODEL_DIR.")
        return {}
    if others or (own / RECORD).exists():
        return read_runs([own, *others])
    return {}
