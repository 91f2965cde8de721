import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pointops_core


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles(architecture):
    pytest.importorskip("triton")
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), architecture]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    sources = (Path(pointops_core.__file__).parent / "cuda").glob("*.py")
    text = "".join(source.read_text("utf-8") for source in sources)
    launched = set(re.findall(r"(?:launch|_run|_finish)\(\s*(_\w+),", text))
    assert {line.split()[0] for line in result.stdout.splitlines()} == launched
    assert len(launched) == 20
