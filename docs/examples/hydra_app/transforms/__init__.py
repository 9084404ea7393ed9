"""This app's own steps: +data.aug.noise._target_=transforms.add_noise"""

import numpy as np


def add_noise(frames, rng, sigma=5.0):
    return (frames + rng.normal(0, sigma, frames.shape)).clip(0, 255).astype(np.uint8)
