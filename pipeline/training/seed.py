"""One seed for every random choice, so that the same data gives the same model."""

SEED = 0
