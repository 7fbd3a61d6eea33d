"""From review text to numbers: tokens, the vocabulary, word polarity and aspects.

`Corpus.from_reviews` tokenises a table of reviews, `learning` fits a `Lexicon` to the training
reviews, and `Lexicon.encode` turns any reviews into the text columns of a shard. Nothing here
imports Ray or torch.
"""

from raytrain.text.corpus import Corpus
from raytrain.text.lexicon import DOMAINS, Lexicon
from raytrain.text.tokens import Tokens, tokenize

__all__ = ["DOMAINS", "Corpus", "Lexicon", "Tokens", "tokenize"]
