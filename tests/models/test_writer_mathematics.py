"""The parts of the caption writer, against plain or independent versions."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider
from sklearn.linear_model import Ridge

from fmri_decode.io.text import content_words
from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.captioning.consensus import Consensus
from fmri_decode.models.captioning.continuations import Continuations
from fmri_decode.models.captioning.language_model import CaptionLstm
from fmri_decode.models.captioning.sampling import sample
from fmri_decode.models.captioning.support import WordSupport
from fmri_decode.models.captioning.vocabulary import END, Vocabulary
from fmri_decode.models.captioning.word_counts import PENALTY, embedded, fit_word_vectors
from fmri_decode.models.captioning.writer import why_not_writable

WORDS = ["a", "the", "on", "dog", "cat", "bus", "red", "runs"]
SENTENCES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=7).map(" ".join)


@pytest.mark.parametrize(
    "caption",
    [
        "John's dog meets Mary at 10:30, near 3.5 trees.",
        "John waves. Mrs. Hudson asks: Why?",
        "एक कुत्ता दौड़ता है",
        "a <b> & c",
    ],
)
def test_a_caption_is_spelt_as_it_was(caption):
    vocabulary = Vocabulary.fit([caption] * 2)
    assert vocabulary.decode(vocabulary.encode([caption])[0]) == caption


def test_a_word_keeps_its_capital_only_if_it_has_one_within_sentences():
    vocabulary = Vocabulary.fit(["Dogs see John.", "Dogs run.", "John sees dogs."])
    assert vocabulary.decode(vocabulary.encode(["JOHN DOGS john"])[0]) == "John dogs John."


def test_consensus_is_cider_with_all_weight_on_one_stimulus():
    rng = np.random.default_rng(0)
    references = [[" ".join(rng.permutation(WORDS)[: rng.integers(4, 8)])] for _ in range(30)]
    candidates = [" ".join([*own[0].split()[1:], *sorted(set(WORDS) - set(own[0].split()))[:1]]) for own in references]
    vocabulary = Vocabulary.fit([own[0] for own in references])
    consensus = Consensus(vocabulary.encode([own[0] for own in references]), torch.arange(30))
    ours = consensus.agreement(vocabulary.encode(candidates)[:, None], torch.eye(30))[:, 0]
    theirs = Cider().compute_score(dict(enumerate(references)), {n: [c] for n, c in enumerate(candidates)})[1]
    np.testing.assert_allclose(10 * ours, theirs, atol=1e-4)


@given(st.lists(SENTENCES, min_size=1, max_size=8))
def test_every_sample_keeps_to_phrases_of_the_training_text(captions):
    def phrases(caption):
        padded = ["", "", *caption.split(), ""]
        return set(zip(padded, padded[1:], padded[2:], strict=False))

    torch.manual_seed(0)
    vocabulary = Vocabulary.fit(captions * 2)
    model, continuations = (
        CaptionLstm(len(vocabulary), 3, 8).eval(),
        Continuations(vocabulary.encode(captions), vocabulary),
    )
    with torch.no_grad():
        embeddings = torch.randn(1, 6, 3)
        samples = sample(model, embeddings, continuations, torch.rand(6, 8), torch.ones(6))
        for tokens, log_likelihoods in (samples.whole(), samples.shortest()):
            for row, embedding, log_likelihood in zip(tokens[0], embeddings[0], log_likelihoods[0], strict=True):
                if log_likelihood.isfinite():
                    assert phrases(vocabulary.decode(row)) <= set().union(*map(phrases, captions))
                    mean_loss = model.loss(row[None], embedding[None])
                    torch.testing.assert_close(log_likelihood, -mean_loss * ((row != END).sum() + 1))


def test_a_sample_is_also_offered_cut_short_where_it_might_have_ended():
    captions = ["a red dog runs", "a red dog"]
    vocabulary = Vocabulary.fit(captions * 2)
    model = CaptionLstm(len(vocabulary), 1, 4).eval().requires_grad_(False)
    continuations = Continuations(vocabulary.encode(captions), vocabulary)
    samples = sample(model, torch.zeros(1, 1, 1), continuations, torch.full((1, 6), 0.99), torch.ones(1))
    assert [vocabulary.decode(tokens[0, 0]) for tokens, _ in (samples.whole(), samples.shortest())] == captions


def test_samples_follow_the_models_odds():
    vocabulary = Vocabulary.fit(["dog", "cat", "bus"] * 2)
    model = CaptionLstm(len(vocabulary), 1, 4).eval().requires_grad_(False)
    model.words.weight.zero_()
    model.word_bias.copy_(torch.tensor([9.0, 9, 1, 2, 5]).log())
    continuations = Continuations(vocabulary.encode(["dog", "cat", "bus"]), vocabulary)
    draws = ((torch.arange(300) + 0.5) / 300)[:, None].repeat(1, 2)
    tokens = sample(model, torch.zeros(1, 300, 1), continuations, draws, torch.full((300,), 0.5)).tokens
    assert Counter(map(vocabulary.decode, tokens[0])) == {"dog": 10, "cat": 40, "bus": 250}


def test_a_content_word_is_not_repeated_unless_captions_repeat_it():
    def follows(captions, beginning):
        vocabulary = Vocabulary.fit(captions * 2)
        allowed = Continuations(vocabulary.encode(captions), vocabulary).allowed(vocabulary.encode([beginning])[:, :-1])
        return {vocabulary.spellings[number] for number in allowed[0].nonzero()[:, 0]}

    captions = ["a dog is next to a cat", "a bus is next to a dog"]
    assert follows(captions, "a dog is next to a") == {"cat"}
    assert follows([*captions, "a dog on a dog"], "a dog is next to a") == {"cat", "dog"}


def test_word_vectors_are_ridge_on_bags_of_words():
    rng = np.random.default_rng(0)
    captions = [" ".join(rng.choice(WORDS, rng.integers(1, 7))) for _ in range(40)]
    features, vocabulary = torch.from_numpy(rng.normal(size=(40, 3))).float(), Vocabulary.fit(captions)
    bags = np.array([[word in caption.split() for word in WORDS] for caption in captions])
    bags = bags / np.sqrt(bags.sum(axis=1, keepdims=True))
    tokens = vocabulary.encode(captions)
    expected = Ridge(PENALTY, fit_intercept=False).fit(bags, features).predict(bags)
    np.testing.assert_allclose(
        embedded(tokens, fit_word_vectors(tokens, features, len(vocabulary))), expected, atol=1e-4
    )


def test_support_is_the_gain_over_the_prior():
    captions = [["photo of a dog", "a red puppy"], ["photo of a dog"], ["photo of a cat"], ["photo of a red bus"]]
    support, posterior = WordSupport(captions, torch.full((4,), 0.25)), torch.tensor([0.7, 0.2, 0.1, 0])
    caption = "Photo of a red dog and a cat, or a yak"
    assert support.of(caption, posterior, 0) == pytest.approx({"red": 0.4, "dog": 0.8, "cat": 0, "yak": 0}, abs=1e-6)
    assert support.of("a red dog", posterior, 0.6) == pytest.approx({"red": 0.25, "dog": 0.75}, abs=1e-6)
    assert set(support.of(caption, None, 0).values()) == {0}


def test_the_channel_nears_the_true_posterior_and_spreads_its_weight_under_noise():
    generator = torch.Generator().manual_seed(0)
    true = torch.randn(900, 4, generator=generator)
    gains, noise = torch.randn(4, 4, generator=generator), torch.randn(900, 4, generator=generator)
    heaviest = []
    for deviation in (1, 3):
        decoded = true @ gains + deviation * noise
        channel, _ = Channel.fit(true[:800], decoded[:800], torch.arange(800) % 6)
        weights = channel.weights(decoded[800:], true[:800])
        exact = decoded[800:] @ torch.linalg.solve(gains.T @ gains + deviation**2 * torch.eye(4), gains.T)
        assert (weights @ true[:800] - exact).square().mean() < 0.1 * exact.square().mean()
        heaviest.append(weights.amax(dim=1).mean())
    assert heaviest[1] < heaviest[0] / 3


def test_only_many_sentences_are_learnt_from():
    sentences = [" ".join(words) for words in itertools.permutations(WORDS, 4)]
    assert why_not_writable(sentences) is None
    assert "under 200" in why_not_writable(sentences[:199] * 3)
    assert "names of classes" in why_not_writable([" ".join(words) for words in itertools.permutations(WORDS, 3)])
    assert "only once" in why_not_writable([f"This is a photo of a {n}x" for n in range(300)])
    assert "too long" in why_not_writable([" ".join([sentence] * 8) for sentence in sentences])


def test_content_words_are_whole_words_in_any_script():
    caption = "John's dog isn't in the U.S., and he's at the समुद्र with Mr. Li at 10:30."
    assert content_words(caption) == ["john's", "dog", "u.s.", "समुद्र", "mr.", "li", "10:30"]
