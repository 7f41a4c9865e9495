#!/bin/sh
# Rebuilds the shipped models, the relevance filters and the ranges for int8. Run it from the repository's root.
# Its argument is a folder with the Pathology Atlas's 90 slides, exported at 2 µm/px, and their manifest.
set -eu
data=${HISTOGATE_TEST_DATA:-../shared/data}
atlas=${1:?Give the folder with the slides of the atlas.}

histogate train "$data/breakhis/manifest.csv" --kather "$data/kather2016" --replace --out pipeline/model/shipped/breast \
    --name starter --tissue breast --ignore-subtype \
    --source "Part of BreaKHis (Spanhol et al., 2016), 40× and 100×. Relevance filter: Kather et al., 2016." \
    --terms "Research use only, with credit to both data sets. Kather's tiles are CC BY 4.0."

manifests=$(mktemp -d)
trap 'rm -r "$manifests"' EXIT
python -m benchmarks.colon_data "$atlas" "$manifests"
histogate train "$manifests/colon.csv" --other-organs "$manifests/other-organs.csv" --preset travel \
    --replace --out pipeline/model/shipped/colon --tissue colon \
    --source "Part of EBHI-Seg (Shi et al., 2023), and slides of the Pathology Atlas. High-grade neoplasia counts as malignant, and low-grade and serrated lesions as benign. Relevance filter: Kather et al., 2016." \
    --terms "For research, with credit. EBHI-Seg and Kather's tiles are CC BY 4.0, and the atlas is MIT."

python - "$data" <<'PYTHON'
import sys
from pathlib import Path

from pipeline.model.bundle import save_heads
from pipeline.model.card import PRESETS
from pipeline.encoders.backbones import backbone_graph
from pipeline.encoders.precision import INCEPTION_RANGES, to_int8
from pipeline.encoders.runtime import Runtime
from pipeline.model.heads import Heads
from pipeline.slides.stills import open_image
from pipeline.slides.pixels import resample
from pipeline.training.progress import silently
from pipeline.training.fitting.relevance import relevance_filter, shipped_filter

data, runtime = Path(sys.argv[1]), Runtime(precision="float32")
for recipe in PRESETS.values():
    save_heads(shipped_filter(recipe), Heads(relevance_filter(recipe, data / "kather2016", runtime, silently)))

INCEPTION_RANGES.unlink(missing_ok=True)
paths = sorted(data.glob("kather2016/*/*"))[::78] + sorted(data.glob("breakhis/**/*.jpg"))[::11]
patches = (resample(open_image(path, None).pixels[:150, :150], 299, 299)[None] for path in paths)
to_int8(backbone_graph("inception", None), "inception", patches)
PYTHON
chmod -R a+rX pipeline/model/shipped
