"""Decoding the colour of each shot's picture from a store, as a check that scans and stimuli are aligned."""

import numpy as np
from sklearn.linear_model import Ridge

from fmri_decode.datamodules.store_data import StoreDataModule


def colour_correlation(path, subject):
    """Pearson's r on the test split, scan by scan, through the product's own normalisation and averaging."""
    data = StoreDataModule(str(path))

    def pairs(split):
        x = np.concatenate([scans for batch in data.whole(split, subject) for scans in batch.scans])
        shots = (shot for sample in data.held_out(split) if sample.subject == subject for shot in sample.shots)
        pictures = [(n_scans, data.store.picture(data.store.stimuli[stimulus].picture)) for n_scans, stimulus in shots]
        return x, np.array([picture.getpixel((4, 4)) for n_scans, picture in pictures for _ in range(n_scans)])

    x, y = pairs("test")
    return np.corrcoef(Ridge(10).fit(*pairs("train")).predict(x).ravel(), y.ravel())[0, 1]
