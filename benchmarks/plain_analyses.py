"""The scripts that whole analyses are timed against: python benchmarks/plain_analyses.py actions|haxby PATH

Each imports only what it needs, and prints its cross-validated score.
"""

import sys
from pathlib import Path

import numpy as np


def actions(path: Path) -> None:
    """Embed every caption with MiniLM, and fit each viewer's ridge in five folds."""
    import torch
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import KFold
    from transformers import AutoModel, AutoTokenizer

    from fmri_decode.store import Store

    store, name = Store(path), "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, dtype=torch.float32)

    @torch.no_grad()
    def embedded(captions: list[str]) -> np.ndarray:
        inputs = tokenizer(captions, padding=True, return_tensors="pt")
        sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.normalize(sums).numpy()

    captions, vectors = sorted({text for stimulus in store.stimuli for text in stimulus.captions}, key=len), {}
    for batch in (captions[start : start + 32] for start in range(0, len(captions), 32)):
        vectors |= zip(batch, embedded(batch), strict=True)
    targets = np.stack([np.mean([vectors[text] for text in stimulus.captions], axis=0) for stimulus in store.stimuli])
    ranks = []
    for subject in store.subjects:
        trials = list(store.recordings(subject=subject))
        scans = np.concatenate([store.scans(subject, trial.start, 1) for trial in trials])
        true = targets[[trial.shots[0].stimulus for trial in trials]]
        for training, test in KFold(5).split(scans):
            mean = true[training].mean(axis=0)
            ridge = RidgeCV(np.logspace(1, 6, 8)).fit(scans[training], true[training] - mean)
            scores = ridge.predict(scans[test]) @ (true[test] - mean).T
            ranks += list((scores < scores.diagonal()[:, None]).sum(axis=1) / (len(test) - 1))
    print(f"rank accuracy {np.mean(ranks):.3f}")


def haxby(manifest: Path) -> None:
    """Name the category of each scan of a block with nilearn's default decoder, in three folds of whole runs."""
    import nibabel
    import pandas as pd
    from nilearn import image
    from nilearn.decoding import Decoder
    from sklearn.model_selection import GroupKFold

    table, scans, labels, runs = pd.read_csv(manifest, sep="\t"), [], [], []
    for number, run in enumerate(table.itertuples()):
        bold = image.clean_img(manifest.parent / run.bold, standardize="zscore_sample")
        times = np.arange(bold.shape[-1]) * nibabel.load(manifest.parent / run.bold).header.get_zooms()[3]
        for block in pd.read_csv(manifest.parent / run.events, sep="\t").itertuples():
            inside = np.flatnonzero((times >= block.onset) & (times < block.onset + block.duration))
            scans.append(image.index_img(bold, inside))
            labels += [block.trial_type] * len(inside)
            runs += [number] * len(inside)
    decoder = Decoder(mask=manifest.parent / table["mask"][0], cv=GroupKFold(3), standardize=False)
    decoder.fit(image.concat_imgs(scans), labels, groups=runs)
    print(f"area under the ROC curve {np.mean(list(decoder.cv_scores_.values())):.3f}")


if __name__ == "__main__":
    {"actions": actions, "haxby": haxby}[sys.argv[1]](Path(sys.argv[2]))
