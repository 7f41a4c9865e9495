"""WSInfer with the paper's network. It runs in WSInfer's own environment, and imports nothing of ours.

WSInfer's command line needs its online list of models, so this makes the two calls that the command makes.
"""

import sys
from pathlib import Path

import torch
from wsinfer.modellib.models import LocalModelTorchScript
from wsinfer.modellib.run_inference import run_inference
from wsinfer.patchlib import segment_and_patch_directory_of_slides
from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

PATCH_PX, MPP, INPUT_PX = 150, 0.65, 299


def export(model_file):
    import timm

    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=2).eval()
    torch.jit.script(network).save(model_file)


def infer(model_file, slide_folder, out, batch_size, worker_count):
    steps = {"Resize": {"size": INPUT_PX}, "ToTensor": None, "Normalize": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    transform = [TransformConfigurationItem(*step) for step in steps.items()]
    model = LocalModelTorchScript(ModelConfiguration("inception", 2, ["0", "1"], PATCH_PX, MPP, transform), model_file)
    segment_and_patch_directory_of_slides(slide_folder, out, PATCH_PX, MPP)
    failures = run_inference(slide_folder, out, model, int(batch_size), int(worker_count), speedup=True)
    assert not any(failures), failures
    print(sum(len(table.read_text().splitlines()) - 1 for table in Path(out).glob("model-outputs-csv/*")))


if __name__ == "__main__":
    {"export": export, "infer": infer}[sys.argv[1]](*sys.argv[2:])
