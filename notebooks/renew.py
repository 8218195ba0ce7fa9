"""Run notebooks, and store them with their outputs, kept small: python notebooks/renew.py [NOTEBOOK ...]"""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def with_palette(png: str) -> str:
    """A plot has few colours, and takes a third of the space with a palette."""
    image, buffer = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def renew(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()
    resources = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, record_timing=False, coalesce_streams=True, resources=resources).execute()
    notebook.metadata = metadata  # Running adds this machine's versions.
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # Standard error holds progress bars, and warnings with this machine's paths.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for data in (output.data for output in cell.outputs if "image/png" in output.get("data", ())):
            data["image/png"] = with_palette(data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for each in list(map(Path, sys.argv[1:])) or sorted(Path(__file__).parent.glob("*.ipynb")):
        renew(each)
        print(f"{each.name}: {each.stat().st_size // 1000} kB", flush=True)
