"""Write a caption by sampling sentences about the likeliest stimuli, and keeping that which the evidence favours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import scipy
import torch
from torch import Tensor

from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.captioning.consensus import Consensus
from fmri_decode.models.captioning.continuations import Continuations
from fmri_decode.models.captioning.corpus import Corpus
from fmri_decode.models.captioning.language_model import BATCH_SIZE, CaptionLstm, Progress, train
from fmri_decode.models.captioning.neighbours import training_blends, writing_blends
from fmri_decode.models.captioning.sampling import sample
from fmri_decode.models.captioning.vocabulary import END, UNKNOWN, Vocabulary
from fmri_decode.models.captioning.word_counts import distinct, embedded, fit_word_vectors, word_counts

MIN_CAPTIONS = 200
MIN_MEDIAN_TOKENS, MAX_MEDIAN_TOKENS = 4, 30
MAX_RARE_SHARE = 0.25
MAX_CAPTIONS_PER_STIMULUS = 10
# In multiples of the median caption: how much of a training caption is read, and how long a written one may be.
MAX_READ_LENGTH = 3
MIN_WRITTEN_LENGTH, MAX_WRITTEN_LENGTH = 0.5, 1.5
NARROW = 128
WIDE = 256
MIN_TOKENS_FOR_WIDE = 25_000
N_EPOCHS = 16
MIN_STEPS = 400
MAX_TRAINED_TOKENS = 2_500_000
N_SAMPLES = 48
SAMPLING_TEMPERATURES = (0.45, 0.65, 0.9)
# What a candidate's merit is made of. They were chosen on validation data.
CONSENSUS_WEIGHT = 10
TOPIC_WEIGHT = 3
LIKELIHOOD_WEIGHT = 40
FLUENCY_WEIGHT = 0.02
WRONG_WORD_COST = 0.08


def why_not_writable(captions: Sequence[str]) -> str | None:
    """Say why a writer cannot learn from these captions, or give None if it can."""
    captions = sorted(set(captions))
    if len(captions) < MIN_CAPTIONS:
        return f"there are under {MIN_CAPTIONS} different captions"
    vocabulary = Vocabulary.fit(captions)
    tokens = vocabulary.encode(captions)
    median_length = (tokens != END).sum(dim=1).median()
    if median_length < MIN_MEDIAN_TOKENS:
        return f"most captions have under {MIN_MEDIAN_TOKENS} words, as the names of classes do"
    if median_length > MAX_MEDIAN_TOKENS:
        return f"most captions have over {MAX_MEDIAN_TOKENS} words, which is too long to keep to one scene"
    n_rare = (tokens == UNKNOWN).sum()
    # The words of a template, as in "this is a photo of a ...", would hide that all the others are rare.
    is_informative = vocabulary.is_content & (tokens.flatten().bincount(minlength=len(vocabulary)) < 0.9 * len(tokens))
    if n_rare > MAX_RARE_SHARE * (n_rare + is_informative[tokens].sum()):
        return "too many of the captions' words occur only once"
    return None


@dataclass
class CaptionWriter:
    """This is learnt from the text of a `Corpus` alone, and is shared by all subjects.

    Attributes:
        tokens: (n_captions, n_tokens), of the captions that it learnt from.
        owners: (n_captions,), each one's stimulus in the corpus.
        parameters: The state of the `CaptionLstm`.
        word_vectors: (n_words, n_features), for `embedded`.
        draws: (n_samples, n_tokens) uniform numbers. With them, the same evidence always gives the same caption.
        fewest_tokens: The length of the shortest caption that it may write.
    """

    vocabulary: Vocabulary
    tokens: Tensor
    owners: Tensor
    parameters: dict[str, Tensor]
    word_vectors: Tensor
    draws: Tensor
    fewest_tokens: int = 0

    @classmethod
    def fit(cls, corpus: Corpus, seed: int, progress: Progress = iter) -> "CaptionWriter":
        """Train the language model and the word vectors on the captions of the ``corpus``. No scans are needed."""
        by_stimulus = [references[:MAX_CAPTIONS_PER_STIMULUS] for references in corpus.captions]
        captions = [caption for references in by_stimulus for caption in references]
        owners = torch.repeat_interleave(torch.tensor(list(map(len, by_stimulus))))
        vocabulary = Vocabulary.fit(captions)
        tokens = vocabulary.encode(captions)
        median_length = int((tokens != END).sum(dim=1).median())
        tokens = tokens[:, : MAX_READ_LENGTH * median_length + 1]
        tokens[:, -1] = END
        n_tokens, features = int((tokens != END).sum()), corpus.features
        n_epochs = min(max(N_EPOCHS, MIN_STEPS * BATCH_SIZE / len(tokens)), MAX_TRAINED_TOKENS / n_tokens)
        n_steps = math.ceil(n_epochs * len(tokens) / BATCH_SIZE)
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            width = WIDE if n_tokens >= MIN_TOKENS_FOR_WIDE else NARROW
            model = CaptionLstm(len(vocabulary), features.shape[1], width)
            train(model, tokens, lambda rows: training_blends(features, owners[rows]), n_steps, progress)
            draws = torch.rand(N_SAMPLES, math.ceil(MAX_WRITTEN_LENGTH * median_length) + 1)
        word_vectors = fit_word_vectors(tokens, features[owners], len(vocabulary))
        fewest_tokens = math.ceil(MIN_WRITTEN_LENGTH * median_length)
        return cls(vocabulary, tokens.short(), owners, dict(model.state_dict()), word_vectors, draws, fewest_tokens)

    @torch.no_grad()
    def write(self, decoded: Tensor, weights: Tensor, channel: Channel, corpus: Corpus) -> list[str | None]:
        """Caption shots from their (n, n_features) ``decoded`` features and the (n, n_stimuli) `Channel.weights`.

        A shot gets None if no sample came to an end.
        """
        candidates, fluencies = self._candidates(writing_blends(corpus.features, weights, len(self.draws)))
        features = embedded(candidates.flatten(0, 1), self.word_vectors).unflatten(0, candidates.shape[:2])
        # The topic is all that a weak signal tells.
        topic = torch.cosine_similarity(features * corpus.topic_gains, (decoded * corpus.topic_gains)[:, None], dim=2)
        # The likelihood counts for more the fewer stimuli share the weight, until it overrules their consensus and
        # picks a combination that none of them has.
        log_likelihoods = channel.log_likelihoods(decoded[:, None], features)[:, 0] / channel.temperature
        effective_stimuli = 1 / weights.square().sum(dim=1, keepdim=True)
        merits = (
            CONSENSUS_WEIGHT * self._consensus.agreement(candidates, weights)
            + TOPIC_WEIGHT * topic
            + LIKELIHOOD_WEIGHT * log_likelihoods / effective_stimuli
            + FLUENCY_WEIGHT * fluencies
            - WRONG_WORD_COST * self._expected_wrong_words(candidates, weights)
        )
        return [
            self.vocabulary.decode(rows[index]) if merit.isfinite() else None
            for rows, merit, index in zip(candidates, *merits.max(dim=1), strict=True)
        ]

    def _candidates(self, blends: Tensor) -> tuple[Tensor, Tensor]:
        """Give (n, n_candidates, n_tokens) captions and their log likelihoods: each sample whole, and cut short."""
        turns = torch.arange(len(self.draws)) % len(SAMPLING_TEMPERATURES)
        samples = sample(
            self._model, blends, self._continuations, self.draws, torch.tensor(SAMPLING_TEMPERATURES)[turns]
        )
        tokens, log_likelihoods = zip(samples.whole(), samples.shortest(), strict=True)
        candidates = torch.cat(tokens, dim=1)
        is_fragment = (candidates != END).sum(dim=2) < self.fewest_tokens
        return candidates, torch.cat(log_likelihoods, dim=1).masked_fill(is_fragment, -torch.inf)

    def _expected_wrong_words(self, candidates: Tensor, weights: Tensor) -> Tensor:
        """Give the (n, n_candidates) numbers of content words that the true captions are expected to lack.

        Under weak evidence nearly every word is likely to be wrong, so a candidate that says less gains.
        """
        probabilities = torch.from_numpy(self._has_word.T @ weights.T.numpy()).T
        bags = distinct(candidates)
        wrong = 1 - probabilities.gather(1, bags.flatten(1)).view_as(bags)
        return (wrong * self.vocabulary.is_content[bags]).sum(dim=2)

    @cached_property
    def _model(self) -> CaptionLstm:
        n_words, width = self.parameters["words.weight"].shape
        with torch.device("meta"):
            model = CaptionLstm(n_words, self.word_vectors.shape[1], width)
        model.load_state_dict(self.parameters, assign=True)
        return model.eval()

    @cached_property
    def _continuations(self) -> Continuations:
        return Continuations(self.tokens.long(), self.vocabulary)

    @cached_property
    def _consensus(self) -> Consensus:
        return Consensus(self.tokens.long(), self.owners)

    @cached_property
    def _has_word(self) -> "scipy.sparse.csr_array":
        return word_counts(self.tokens.long(), len(self.vocabulary), self.owners).minimum(1)
