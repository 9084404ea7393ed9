"""The report's picture of a flow prediction."""

import numpy as np
import torch

from densefeed.pictures.flow import draw_prediction


def test_a_coarse_prediction_is_enlarged_with_its_vectors():
    batch = {
        "images": torch.zeros(1, 2, 3, 8, 8, dtype=torch.uint8),
        "padding": torch.zeros(1, 2, 8, 8, dtype=torch.bool),
        "flow": torch.full((1, 2, 8, 8), 4.0),
        "valid": torch.ones(1, 8, 8, dtype=torch.bool),
    }
    _, truth, predicted = draw_prediction(None, None, batch, torch.ones(2, 2, 2)).panels
    np.testing.assert_array_equal(predicted, truth)
