"""Measurements of Glasswork. `python -m benchmarks --help` lists the options.

Every process of the benchmark passes through here first, so this is where telemetry is switched off.
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Importing OpenVINO reports to its maker unless this package is missing, and None makes its import fail.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
