"""The built-in lists of English words. Everything about a domain is learnt from its reviews."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATORS = _words("not no never without hardly barely scarcely neither nor nothing none")

# A contrast starts a new clause even without a comma.
CONTRASTS = _words("but however although though whereas yet except while unfortunately")

# Verbs that link a thing to a judgement of it: "the strings are great".
COPULAS = _words(
    "is are was were seems seem seemed feels felt looks looked sounds sounded works worked"
)

DETERMINERS = _words("the its their his her my our these those")

# Words that may stand between such a verb and the judgement: "are really great".
DEGREES = _words(
    """
    very really quite so too pretty extremely super fairly rather absolutely incredibly truly simply
    just also always still a bit little not all both somewhat surprisingly totally much more most
    """
)

STOP_WORDS = _words(
    """
    a about above across after again against all almost along already also although always am among
    an and another any anybody anyone anything anyway anywhere are around as at be became because
    become becomes been before behind being below beside besides between beyond both but by can
    could did do does doing done down during each either else elsewhere enough etc even ever every
    everybody everyone everything everywhere except few for from further had has have having he
    hence her here hers herself him himself his how however i if im in indeed inside instead into is
    it its itself ive just many may me might mine more most much must my myself neither no nobody
    none nor not nothing now of off often on once one ones only onto or other others otherwise our
    ours ourselves out over own per perhaps quite rather same shall she should since so some
    somebody somehow someone something sometimes somewhere still such than that thats the their
    theirs them themselves then there therefore these they this those though through throughout thus
    to together too toward towards under unless until up upon us very via was we were what whatever
    when whenever where whereas wherever whether which while who whoever whom whose why will with
    within without would yet you your yours yourself
    """
)

# Words that pass judgement in any domain. What they are said of is a candidate aspect, and
# their polarity is where learning starts from.
PRAISE = _words(
    """
    amazing attractive awesome beautiful best brilliant clean clear clever comfortable convenient
    cool courteous crisp cute delicious dependable durable easy effective efficient enjoyable
    excellent exceptional fabulous fantastic fast flawless fresh friendly fun funny good gorgeous
    great helpful hilarious ideal impressive incredible informative interesting intuitive lovely
    neat nice outstanding perfect phenomenal pleasant powerful reasonable reliable remarkable sleek
    smooth solid spacious spectacular strong stunning sturdy stylish superb superior tasty terrific
    useful wonderful
    """
)
BLAME = _words(
    """
    annoying awful awkward bad bland boring clunky confusing crappy defective difficult dirty
    disappointing dreadful dull flimsy horrible inferior lame lousy mediocre nasty noisy overpriced
    pathetic poor predictable ridiculous rude silly slow stupid terrible ugly uncomfortable
    unreliable useless weak worse worst
    """
)
_OTHER_OPINIONS = _words(
    """
    adequate average better bright cheap decent expensive fair fine hard ok okay quiet sharp simple
    soft
    """
)
OPINIONS = PRAISE | BLAME | _OTHER_OPINIONS

# Nouns that take an opinion but name no aspect of the thing reviewed.
VAGUE = _words(
    """
    addition advantage alternative amount bit bonus boy buy chance choice complaint condition couple
    daughter day deal difference drawback downside end enough example experience fact fan first
    friend girl guy half hour husband idea impression issue item job kind last level little look lot
    luck man matter minute moment money month name need negative news number opinion option order
    overall pair part people person piece place plus point positive problem product purchase
    question rating real reason rest result review reviewer second set side son sort star start stay
    stuff surprise thing time top total trip try two three type unit way week whole wife work world
    year
    """
)

# Words that often follow an opinion or "the" without being nouns.
NOT_NOUNS = _words(
    """
    actually big black blue definitely especially far free full get going got green high huge large
    long looking love low main make never new next old original overall really red right short small
    sounding thanks tiny used using well white worth wrong
    """
)
