"""A collage shows each piece where that piece is most like what was decoded."""

import numpy as np
import pytest
import torch
from PIL import Image

from fmri_decode.renderers.collage import by_place, collage, fit_masks


@pytest.mark.parametrize("as_tokens", [True, False])
def test_each_half_is_taken_from_the_piece_that_has_it(as_tokens):
    maps = torch.randn(3, 50, 4, 4, generator=torch.Generator().manual_seed(0))
    wanted = torch.cat([maps[0, :, :, :2], maps[2, :, :, 2:]], dim=2)
    pieces, wanted = (x.flatten(-2).mT if as_tokens else x for x in (maps, wanted))
    arranged = by_place(pieces.flatten(1)[None], wanted.shape), by_place(wanted.flatten()[None], wanted.shape)
    (mask,) = fit_masks([arranged[0]], [arranged[1]])
    shown = np.asarray(collage([Image.new("RGB", (60, 40), colour) for colour in ("red", "lime", "blue")], mask))
    assert shown.shape == (40, 60, 3)
    np.testing.assert_allclose(shown[:, :20].mean(axis=(0, 1)), [255, 0, 0], atol=10)
    np.testing.assert_allclose(shown[:, 40:].mean(axis=(0, 1)), [0, 0, 255], atol=10)
