"""`masklab export` as a script for `ray job submit`. It runs this checkout's code."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))

from masklab.cli import main

main(["export", *sys.argv[1:]])
