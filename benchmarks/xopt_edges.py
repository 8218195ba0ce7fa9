"""The generator's tests against real Xopt: python -m benchmarks.xopt_edges

It needs `pip install xopt`, which brings PyTorch. Without Xopt, the test suite runs them against a stand-in.
"""

import sys
from importlib.metadata import version
from pathlib import Path

import pytest

if __name__ == "__main__":
    print(f"Xopt {version('xopt')}")
    sys.exit(pytest.main([str(Path(__file__).parents[1] / "tests/integrations/test_xopt.py"), *sys.argv[1:]]))
