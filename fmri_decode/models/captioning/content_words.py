"""Which words of a caption claim something about what was seen."""

from fmri_decode.text import words

# English only. In another language every word counts as content.
FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every another other others such no not
    i me my you your he him his she her hers it its we us our they them their there here who whom whose which what
    himself herself itself themselves something someone
    am is are was were be been being do does did has have had having can could will would shall should may might must
    and or but nor so as if than then while when where how why because also just very too
    of to in on at by for from with without into onto out off up down over under about around through across along
    near next beside behind between towards toward s t d m ll re ve
    """.split()  # noqa: SIM905
)


def content_words(caption: str) -> list[str]:
    """List a caption's distinct words in lower case and in order, without articles, pronouns and the like."""
    return [
        word for word in dict.fromkeys(words(caption)) if word not in FUNCTION_WORDS and any(map(str.isalnum, word))
    ]
