"""The folders of language and speech models, made by the tools that people make them with.

Each tool is installed into an environment of its own, since optimum needs an older transformers. That
environment borrows this one's packages, and so PyTorch.
"""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.models import DEFAULT_FOLDER, BenchmarkError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUILDER, OPTIMUM = "onnxruntime-genai==0.18.0", "optimum-onnx==0.1.0"
# The tool, the repository, and the precision or the task.
RECIPES = {
    "smollm2-int4": (BUILDER, SMOLLM2, "int4"),
    "smollm2-fp32": (BUILDER, SMOLLM2, "fp32"),
    "smollm2-optimum": (OPTIMUM, SMOLLM2, "text-generation-with-past"),
    "whisper-tiny": (OPTIMUM, "openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "t5-small": (OPTIMUM, "google-t5/t5-small", "text2text-generation-with-past"),
}
_SCRIPTS = {
    BUILDER: """
import onnxruntime_genai, runpy, sys
onnxruntime_genai.disable_telemetry_events()
model, precision, folder = sys.argv[1:]
sys.argv[1:] = ["-m", model, "-p", precision, "-o", folder, "-e", "cpu", "--extra_options", "hf_token=false"]
runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
""",
    OPTIMUM: """
import sys, optimum.exporters.onnx
model, task, folder = sys.argv[1:]
optimum.exporters.onnx.main_export(model, folder, task=task, do_validation=False)
""",
}


def decoder_folder(name: str, folder: Path = DEFAULT_FOLDER) -> Path:
    """Returns the model's folder, which appears whole or not at all."""
    result = folder.resolve() / name
    if not result.exists():
        print(f"exporting {name} to {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        tool, *arguments = RECIPES[name]
        with TemporaryDirectory(prefix=f".{name}-", dir=result.parent) as scratch:
            python, draft = _environment(Path(scratch, "environment")), Path(scratch, name)
            for command in (
                ["-m", "pip", "install", "--quiet", tool],
                ["-c", _SCRIPTS[tool], *arguments, draft],
            ):
                quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
                if subprocess.run([python, *command], cwd=scratch, stdout=2, env=quiet).returncode:
                    raise BenchmarkError(
                        f"could not export {name}, which needs the 'bench' extra and the network"
                    )
            if not result.exists():  # Another process may have made it meanwhile.
                draft.rename(result)
    return result


def _environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
    Path(packages, "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"
