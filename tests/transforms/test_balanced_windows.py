"""The quick test of a window's class shares agrees with counting the rendered labels."""

import numpy as np
import pytest

from densefeed.samples import read_only
from densefeed.transforms.affine import Affine
from densefeed.transforms.render import image_spans, is_balanced, warp_map


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_it_agrees_with_a_plain_count(dtype):
    rng, ignore, verdicts = np.random.default_rng(0), np.iinfo(dtype).max, []
    for _ in range(400):
        values = np.array([ignore, 0, 3, 7, 200], dtype)
        blocks = rng.choice(values, (6, 7), p=rng.dirichlet(np.full(5, 0.5)))
        label = read_only(blocks.repeat(7, 0).repeat(9, 1))
        zoom, (left, top) = rng.uniform(0.3, 2.5), rng.uniform(-20, 60, 2)
        to_source = Affine(rng.choice([-1, 1]) * zoom, 0, left, 0, zoom, top)
        window, share = np.empty((24, 40), dtype), rng.choice([0.3, 0.5, 0.75, 0.95])
        spans = image_spans(to_source, label.shape, window.shape)
        warp_map(label, to_source, spans, ignore, window)
        counts = np.unique(window[window != ignore], return_counts=True)[1]
        verdicts.append(len(counts) > 1 and counts.max() < share * counts.sum())
        assert is_balanced(label, to_source, window.shape, share) == verdicts[-1]
    assert 40 < sum(verdicts) < 360
