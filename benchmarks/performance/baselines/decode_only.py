"""Decoding every line of an export with msgspec, and doing nothing else."""

import sys
from pathlib import Path

from msgspec.json import Decoder

decode = Decoder().decode
for path in Path(sys.argv[1]).glob("*.ndjson"):
    with path.open("rb", buffering=2**20) as file:
        for line in file:
            decode(line)
