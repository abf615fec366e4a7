"""Runs the README's examples on the ilstd that is installed, in a folder outside the checkout.

`make test-wheel` runs this in fresh environments, so it imports nothing from the tests.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ilstd
from ilstd_lab.local_server import LocalServer

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.compile(r"^```(python|sh(?=\n# Try it))\n(.*?)^```", re.DOTALL | re.MULTILINE)


def main():
    assert ROOT not in Path(ilstd.__file__).resolve().parents, "ilstd comes from the checkout"
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder, LocalServer(Path(folder)) as server:
        os.chdir(folder)
        os.environ["ILSTD_SERVER"] = server.address
        text = (ROOT / "README.md").read_text("utf-8").replace("127.0.0.1:50051", server.address)
        examples, names = EXAMPLE.findall(text), {}
        for language, code in examples:
            if language == "python":
                exec(compile(code, "README.md", "exec"), names)
            else:
                subprocess.run(["bash", "-ec", code], check=True)
        assert examples and server.stop() == 0, server.log
    print(f"{len(examples)} examples ran on Python {sys.version.split()[0]}")


if __name__ == "__main__":
    main()
