"""From review text to numbers: tokens, the vocabulary, word polarity and aspects. Imports neither Ray nor torch."""

from raytrain.text.corpus import Corpus
from raytrain.text.lexicon import DOMAINS, Lexicon
from raytrain.text.tokens import Tokens, tokenize

__all__ = ["DOMAINS", "Corpus", "Lexicon", "Tokens", "tokenize"]
