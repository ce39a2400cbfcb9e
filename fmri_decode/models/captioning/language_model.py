"""Define and train a small LSTM that continues a caption, given an embedding."""

import math
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, pad

from fmri_decode.models.captioning.vocabulary import END
from fmri_decode.models.onednn import linear, use_onednn

State = tuple[Tensor, Tensor]
Progress = Callable[[range], Iterable[int]]

DROPOUT = 0.3
# The word vectors are also the output layer, where they must start small. The LSTM wants larger inputs.
WORD_SCALE = 0.05
INPUT_GAIN = 8

LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.1
BATCH_SIZE = 64


class CaptionLstm(nn.Module):
    """This gives the odds of a caption's next token, from the tokens so far and an embedding of ``n_features``."""

    def __init__(self, n_words: int, n_features: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(n_words, width)
        nn.init.normal_(self.words.weight, std=WORD_SCALE)
        self.word_bias = nn.Parameter(torch.zeros(n_words))
        self.context = nn.Sequential(nn.Linear(n_features, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * width))
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.output = nn.Linear(width, width)
        self.dropout = nn.Dropout(DROPOUT)
        use_onednn(self)

    def forward(self, tokens: Tensor, context: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Give the (n, n_tokens, width) features after each of (n, n_tokens) ``tokens``, and the LSTM's state.

        ``context`` (n, 2 * width) is `context` of the embeddings. One half enters the LSTM and the other follows it.
        """
        before, after = context[:, None].chunk(2, dim=-1)
        hidden, state = self.lstm(self.dropout(INPUT_GAIN * self.words(tokens)) + before, state)
        return gelu(self.output(self.dropout(hidden))) + after, state  # type: ignore[return-value]

    def logits(self, features: Tensor) -> Tensor:
        """Turn (..., width) features into (..., n_words) logits of the next token."""
        return linear(features, self.words.weight, self.word_bias)

    def loss(self, captions: Tensor, embeddings: Tensor) -> Tensor:
        """Give the mean negative log likelihood of the tokens and ends of (n, n_tokens) ``captions``."""
        previous = pad(captions[:, :-1], (1, 0), value=END)
        is_scored = pad(captions[:, :-1] != END, (1, 0), value=True)
        features, _ = self(previous, self.context(embeddings))
        return cross_entropy(self.logits(features[is_scored]), captions[is_scored])


def train(
    model: CaptionLstm, captions: Tensor, embed: Callable[[Tensor], Tensor], n_steps: int, progress: Progress
) -> None:
    """Train on (n, n_tokens) ``captions``. ``embed`` draws new embeddings for the rows of each batch."""
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, total_steps=n_steps, pct_start=0.1, cycle_momentum=False
    )
    lengths = (captions != END).sum(dim=1) + 1
    for _, rows in zip(progress(range(n_steps)), _batches(lengths), strict=False):
        loss = model.loss(captions[rows, : lengths[rows].max()], embed(rows))
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()


def _batches(lengths: Tensor) -> Iterator[Tensor]:
    """Yield batches of row numbers without end. Captions of like length go together, which saves padding."""
    while True:
        jittered = lengths + 3 * torch.rand(len(lengths))
        batches = jittered.argsort().tensor_split(math.ceil(len(lengths) / BATCH_SIZE))
        yield from (batches[index] for index in torch.randperm(len(batches)))
