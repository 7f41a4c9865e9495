"""Plain versions of the tuned code, written from the papers."""

import numpy as np
from scipy.special import ndtr, softmax


def plain_hlac(levels, widths_px):
    f, features = levels.astype(np.int32), []
    for width in widths_px:
        d = (width - 1) // 2
        padded = np.pad(f, d)
        ring = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)]
        n = [padded[d + dy * d : d + dy * d + f.shape[0], d + dx * d : d + dx * d + f.shape[1]] for dy, dx in ring]
        terms = [
            f,
            f * sum(n[:4]),
            f * sum(n[i] * n[i + 4] for i in range(4)),
            f * sum(n[i] * n[(i + 3) % 8] for i in range(8)),
            f * sum(n[i] * n[(i + 2) % 8] for i in range(8)),
            f * f,
            f * f * f,
            f * f * sum(n),
        ]
        features += [term.sum(dtype=np.int64) / f.size for term in terms]
    return np.array(features)


def plain_vit(weights, positions, patch):
    """DINO's class token, in NumPy."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(len(weights[f"{name}.bias"]), -1).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = x - x.mean(-1, keepdims=True)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    side = len(patch) // 16
    pixels = (patch / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    squares = pixels.reshape(side, 16, side, 16, 3).transpose(0, 2, 4, 1, 3).reshape(side * side, -1)
    x = np.concatenate([weights["cls_token"][0], linear(squares, "patch_embed.proj")]) + positions
    for block in (f"blocks.{number}" for number in range(12)):
        q, k, v = linear(norm(x, f"{block}.norm1"), f"{block}.attn.qkv").reshape(-1, 3, 6, 64).transpose(1, 2, 0, 3)
        mixed = softmax(q @ k.transpose(0, 2, 1) / 8, axis=-1) @ v
        x = x + linear(mixed.transpose(1, 0, 2).reshape(-1, 384), f"{block}.attn.proj")
        hidden = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        x = x + linear(hidden * ndtr(hidden), f"{block}.mlp.fc2")
    return norm(x, "norm")[0]
