#!/bin/sh
# Rebuilds the starter model and the shipped relevance filters. Run it from the repository's root.
set -eu
data=${HISTOGATE_TEST_DATA:-../shared/data}

histogate train "$data/breakhis/manifest.csv" --kather "$data/kather2016" --out pipeline/shipped/starter \
    --tissue breast --ignore-subtype \
    --source "Part of BreaKHis (Spanhol et al., 2016), 40× and 100×. Relevance filter: Kather et al., 2016." \
    --terms "Research use only, with credit to both data sets. Kather's tiles are CC BY 4.0."

python - "$data/kather2016" <<'PYTHON'
import sys
from pathlib import Path

from pipeline.bundle import save_heads
from pipeline.card import PRESETS
from pipeline.encoders.runtime import Runtime
from pipeline.heads import Heads
from pipeline.training.progress import silently
from pipeline.training.relevance import relevance_filter, shipped_filter

for recipe in PRESETS.values():
    save_heads(shipped_filter(recipe), Heads(relevance_filter(recipe, Path(sys.argv[1]), Runtime(), silently)))
PYTHON
