"""Where the page's files are. Plotly's Python package carries its script, so none is fetched or built."""

from importlib.resources import files
from pathlib import Path

STATIC = Path(__file__).with_name("static")
PLOTLY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
