"""Embed a folder of images with a pretrained network, for `safebo select` and benchmarks.finetuning.

    python -m benchmarks.embed_images IMAGES OUT [--size 224]

It needs the extra `pretrained`, and downloads facebook/dinov2-small from Hugging Face on first use.
OUT gets three files, with one row per image: embeddings.npy, paths.npy (relative to IMAGES), and
labels.npy (the name of the subfolder of IMAGES that holds the image, or "" for none).
"""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps
from tqdm import tqdm

from safebo import InputError, SafeBOError
from safebo._checks import check_count
from safebo._extras import require_extra
from safebo._files import write_atomically

MODEL, PATCH = "facebook/dinov2-small", 14
# ImageNet's channel statistics, with which the network's training images were standardized.
MEAN, STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)

Network: TypeAlias = Callable[[Float[np.ndarray, "images 3 size size"]], Float[np.ndarray, "images width"]]


def find_images(folder: Path) -> list[Path]:
    """At any depth, sorted, without hidden files such as the ._ copies that macOS leaves."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the images.")
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in Image.OPEN}
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise InputError(f"{folder} holds no images. Give a folder with PNG, JPEG or similar files in it.")
    return paths


def read_image(path: Path, size: int) -> Float[np.ndarray, "3 size size"]:
    """The upright image's central square, as the network takes it. Transparent parts become white."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Repair it, or move it away.") from None
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    square = ImageOps.fit(opaque.convert("RGB"), (size, size), Image.Resampling.BICUBIC)
    return ((np.asarray(square, dtype=np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)


def load_network() -> Network:
    """The network's class token after its last layer, 384 numbers per image."""
    require_extra("pretrained", "Embedding images", "torch", "transformers")
    import torch
    from transformers import AutoModel

    try:
        model = AutoModel.from_pretrained(MODEL).eval()
    except OSError as error:
        raise InputError(f"Cannot load {MODEL}. Check the connection to Hugging Face. {error}") from None

    def network(images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            # A copy, since a view would keep every patch's output in memory.
            return model(pixel_values=torch.from_numpy(images)).pooler_output.numpy().copy()

    return network


def embed_folder(folder: Path, out: Path, size: int = 224, batch_size: int = 32) -> None:
    check_count("batch_size", batch_size)
    if size < PATCH or size % PATCH:
        raise InputError(f"size must be a multiple of the network's {PATCH}-pixel patches, but is {size}.")
    paths = find_images(folder)
    for path in paths:  # A damaged file should stop the run now, and not after an hour of embedding.
        read_image(path, PATCH)
    out.mkdir(parents=True, exist_ok=True)
    network = load_network()
    embeddings = [
        network(np.stack([read_image(path, size) for path in paths[start : start + batch_size]]))
        for start in tqdm(range(0, len(paths), batch_size), unit="batch", disable=None)
    ]
    names = [path.relative_to(folder) for path in paths]
    arrays = {
        "paths": np.array([name.as_posix() for name in names]),
        "labels": np.array([name.parts[0] if len(name.parts) > 1 else "" for name in names]),
        "embeddings": np.concatenate(embeddings),  # Last, so that it marks a finished run.
    }
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array)
        write_atomically(out / f"{name}.npy", buffer.getvalue())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="IMAGES")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--size", type=int, default=224, help="pixels a side; half is four times as fast")
    parser.add_argument("--batch-size", type=int, default=32)
    try:
        embed_folder(**vars(parser.parse_args(arguments)))
    except (SafeBOError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
