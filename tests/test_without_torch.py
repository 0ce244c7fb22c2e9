import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_only_the_back_end_imports_pytorch():
    code = "import sys, glasswork as gw; gw.load, gw.tune, gw.jit, gw.nn; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert not [x for x in project["dependencies"] + project["optional-dependencies"]["dev"] if "torch" in x]
