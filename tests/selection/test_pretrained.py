"""The script that embeds images, and the experiments on its output, with a stand-in for the network."""

import numpy as np
import pytest
from PIL import Image

from benchmarks import embed_images
from benchmarks.embed_images import MEAN, STD
from benchmarks.finetuning_data import Data, read_folder
from benchmarks.finetuning_results import Curve
from benchmarks.paper import ablations, defaults, pretrained


@pytest.fixture
def embed(tmp_path, monkeypatch):
    """Runs the script with a network that gives an image's mean colour, from 0 to 255."""
    monkeypatch.setattr(embed_images, "load_network", lambda: lambda x: 255 * (x.mean((2, 3)) * STD + MEAN))
    (tmp_path / "in").mkdir()
    return lambda *flags: embed_images.main([str(tmp_path / "in"), str(tmp_path / "out"), *flags])


def test_images_as_people_save_them_are_embedded_and_labelled_by_folder(embed, tmp_path):
    wide = Image.new("RGB", (90, 30), "red")
    wide.paste("blue", (25, 0, 65, 30))
    images = {
        "cat/deep/wide.BMP": (wide, [0, 0, 255]),
        "cat/grey.png": (Image.new("L", (5, 5), 100), [100] * 3),
        "dog/16 bits.png": (Image.fromarray(np.full((5, 5), 100 * 257, np.uint16)), [100] * 3),
        "dog/clear.png": (Image.new("RGBA", (5, 5), (0, 0, 0, 0)), [255] * 3),
        "loose.jpg": (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), [255, 0, 0]),
    }
    for name, (image, _) in images.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "in" / name)
    for name in ("._loose.jpg", "notes.txt", "paper.pdf"):
        (tmp_path / "in" / name).write_text("no image")
    embed("--size", "28", "--batch-size", "2")
    data = read_folder(tmp_path / "out")
    assert np.load(tmp_path / "out" / "paths.npy").tolist() == list(images)
    assert [data.classes[label] for label in data.labels] == ["cat", "cat", "dog", "dog", ""]
    np.testing.assert_allclose(data.inputs, [colour for _, colour in images.values()], atol=1)


def test_a_photograph_is_turned_upright(tmp_path):
    pixels, exif = np.random.default_rng(0).integers(256, size=(14, 14, 3), dtype=np.uint8), Image.Exif()
    exif[0x0112] = 6  # Orientation: turn it a quarter clockwise.
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "a.png", exif=exif)
    read = embed_images.read_image(tmp_path / "a.png", 14).transpose(1, 2, 0)
    np.testing.assert_allclose(read, (pixels / 255 - MEAN) / STD, atol=1e-5)


def test_bad_input_is_named_before_the_network_is_loaded(embed, tmp_path, monkeypatch):
    monkeypatch.setattr(embed_images, "load_network", lambda: 1 / 0)
    with pytest.raises(SystemExit, match="holds no images"):
        embed()
    with pytest.raises(SystemExit, match="multiple of the network's 14"):
        embed("--size", "100")
    path = tmp_path / "in" / "cut.png"
    Image.effect_noise((50, 50), 50).save(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SystemExit, match=r"Cannot read the image .*cut\.png"):
        embed()


def curves(accuracy, seed=0):
    return [Curve([10], [value], [5]) for value in np.random.default_rng(seed).normal(accuracy, 0.002, 10)]


def missed(claims):
    return [f"{claim.place}: {claim.verdict}" for claim in claims if claim.verdict != "holds"]


def test_a_lead_is_over_every_baseline_and_grows_over_random_in_an_imbalanced_pool():
    rules = {"itl": 0.9, "vtl": 0.9, "itl-top-b": 0.88, "eig": 0.7, "cosine": 0.75, "random": 0.8}
    balanced = {rule: curves(accuracy, seed) for seed, (rule, accuracy) in enumerate(rules.items())}
    balanced["itl"] = [curve._replace(hits=[11]) for curve in balanced["itl"]]
    rare = balanced | {"random": curves(0.5)}
    assert missed(pretrained.claims(balanced, rare, balanced)) == []
    assert missed(pretrained.claims(balanced, balanced, balanced)) == ["J.6, Figure 13: inconclusive"]
    beaten = balanced | {"kmeans++": curves(0.95)}
    assert missed(pretrained.claims(beaten, rare, balanced)) == ["§4.1, Figure 4: other protocol"] * 2


@pytest.mark.parametrize(
    ("variant", "accuracy", "place"),
    [
        ("loss gradient", 0.95, "Figure 8"),
        ("loss gradient, Laplace prior", 0.95, "Figure 9"),
        ("ρ = 10", 0.85, "Table 2"),
        ("100 of the targets", 0.7, "Figure 16"),
    ],
)
def test_each_ablation_claim_fails_when_its_variant_differs(variant, accuracy, place):
    runs = {name: dict.fromkeys(ablations.RULES, curves(0.9)) for name in ablations.VARIANTS}
    runs["1 of the targets"] = dict.fromkeys(ablations.RULES, curves(0.8))
    runs[variant] = dict.fromkeys(ablations.RULES, curves(accuracy))
    [claim] = missed(ablations.claims(runs, {"itl": curves(0.9), "all targets": curves(0.8)}))
    assert claim.endswith(f"{place}: other protocol")


def test_the_parts_run_on_made_up_embeddings(tmp_path, monkeypatch):
    labels = np.arange(1500) % 10
    inputs = np.eye(10)[labels] + np.random.default_rng(0).normal(0, 0.05, (1500, 10))
    data = Data(inputs.astype(np.float32), labels, list("0123456789"))
    monkeypatch.setattr(pretrained, "embedded_mnist", lambda folder: data)
    monkeypatch.setattr(pretrained, "draw", lambda *_: None)
    monkeypatch.setattr(defaults, "small_mnist", lambda: data)
    monkeypatch.setattr(defaults, "PROTOCOL", pretrained.sizes(quick=True)[0])
    for part, name in [(pretrained, "pretrained"), (ablations, "ablations"), (defaults, "defaults")]:
        part.run(tmp_path / name, quick=True)
    assert (tmp_path / "defaults" / "defaults.md").read_text("utf-8").count("| chosen |") == 2
    assert "| `itl` | 100.0% | 100.0% |" in (tmp_path / "pretrained" / "pretrained.md").read_text("utf-8")
    report = (tmp_path / "ablations" / "ablations.md").read_text("utf-8")
    assert all(f"| {variant} | " in report for variant in ablations.VARIANTS)
