import numpy as np
import pytest
import torch
from PIL import Image, PngImagePlugin

from saddlecast import SaddlecastWarning
from saddlecast.torch import ImageFolder

GREY = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def test_every_way_of_saving_a_picture_gives_the_same_pixels(tmp_path):
    plain, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    save(tmp_path / "a/plain.PNG", plain)
    save(tmp_path / "a/deep.png", GREY.astype(np.uint16) * 257)
    save(tmp_path / "a/float.tif", GREY.astype(np.float32) / 255)
    save(tmp_path / "a/nested/palette.gif", plain.convert("P"))
    save(tmp_path / "a/cmyk.tiff", plain.convert("CMYK"))
    save(tmp_path / "é b/turned.png", plain.rotate(90, expand=True), exif=turned)
    save(tmp_path / "é b/ink.png", np.dstack([0 * GREY] * 3 + [255 - GREY]))
    for clutter in (
        "a/.DS_Store",
        "a/._plain.PNG",
        "a/Thumbs.db",
        ".ipynb_checkpoints/x.png",
        "__MACOSX/a.png",
        "x.md",
    ):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("no image", encoding="utf-8")
    for channels in (None, 1):
        folder = ImageFolder(tmp_path, channels=channels)
        assert (folder.classes, folder.targets, folder.shape) == (
            ["a", "é b"],
            [0] * 5 + [1] * 2,
            (channels or 3, 4, 6),
        )
        for image, _ in folder:
            torch.testing.assert_close(image, torch.tensor(GREY / 255).float().expand(folder.shape))


def test_images_of_many_sizes_are_scaled_and_cropped_about_their_centre(tmp_path):
    wide = np.zeros((80, 240), np.uint8)
    wide[:, 48:192] = 255
    save(tmp_path / "a/wide.jpg", wide)
    save(tmp_path / "b/small.png", np.full((2, 2), 255, np.uint8))
    with pytest.raises(ValueError, match=r"wide.jpg is 240×80 and .*small.png is 2×2.*--image-size"):
        ImageFolder(tmp_path)
    for image, _ in ImageFolder(tmp_path, size=5):
        torch.testing.assert_close(image, torch.ones(1, 5, 5), atol=0.02, rtol=0)


def test_a_test_set_that_lacks_a_class_keeps_the_labels_of_the_training_set(tmp_path):
    save(tmp_path / "dog/1.png", GREY)
    assert ImageFolder(tmp_path, classes=["cat", "dog"])[0][1] == 1
    with pytest.raises(ValueError, match=r"unknown class 'dog'.*'dogs'"):
        ImageFolder(tmp_path, classes=["cats", "dogs"])


def test_pixels_are_read_late_and_a_bad_file_is_named(tmp_path):
    with pytest.raises(ValueError, match="no images in subfolders"):
        ImageFolder(tmp_path)
    save(path := tmp_path / "a/cut.png", np.random.default_rng(0).integers(256, size=(30, 30), dtype=np.uint8))
    path.write_bytes(path.read_bytes()[:300])
    (tmp_path / "a/phone.heic").touch()
    with pytest.warns(SaddlecastWarning, match=r"Left out 1 file .*'.heic'"):
        folder = ImageFolder(tmp_path)
    with pytest.raises(ValueError, match=r"cut.png cannot be read as an image.*truncated"):
        folder[0]


def test_an_image_is_turned_upright_wherever_its_orientation_is_noted(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = PngImagePlugin.PngInfo()
    profile.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}\n")
    xmp = PngImagePlugin.PngInfo()
    xmp.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>')
    ways = {"profile.png": {"pnginfo": profile}, "xmp.png": {"pnginfo": xmp}, "exif.tif": {"exif": exif}}
    for name, options in ways.items():
        save(tmp_path / name / "class" / name, np.rot90(GREY), **options)
        torch.testing.assert_close(ImageFolder(tmp_path / name)[0][0][0], torch.tensor(GREY / 255).float())
