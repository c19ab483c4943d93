"""How each relation reads as a sentence, and which questions ask for it."""

import re

from kbtools.conceptnet.terms import term_text

TEMPLATES = {
    "Antonym": "{} is the opposite of {}",
    "AtLocation": "{} can be found at {}",
    "CapableOf": "{} can {}",
    "Causes": "{} causes {}",
    "CausesDesire": "{} makes you want {}",
    "CreatedBy": "{} is created by {}",
    "DefinedAs": "{} is defined as {}",
    "DerivedFrom": "the word {} is derived from {}",
    "Desires": "{} wants {}",
    "DistinctFrom": "{} is not {}",
    "Entails": "{} entails {}",
    "EtymologicallyDerivedFrom": "the word {} comes from {}",
    "EtymologicallyRelatedTo": "the word {} has the same origin as {}",
    "FormOf": "{} is a form of the word {}",
    "HasA": "{} has {}",
    "HasContext": "{} is a term in {}",
    "HasFirstSubevent": "{} begins with {}",
    "HasLastSubevent": "{} ends with {}",
    "HasPrerequisite": "{} requires {}",
    "HasProperty": "{} is {}",
    "HasSubevent": "{} involves {}",
    "InstanceOf": "{} is an example of {}",
    "IsA": "{} is a kind of {}",
    "LocatedNear": "{} is often near {}",
    "MadeOf": "{} is made of {}",
    "MannerOf": "to {} is a way to {}",
    "MotivatedByGoal": "{} is motivated by {}",
    "NotCapableOf": "{} cannot {}",
    "NotDesires": "{} does not want {}",
    "NotHasProperty": "{} is not {}",
    "NotUsedFor": "{} is not used for {}",
    "ObstructedBy": "{} is prevented by {}",
    "PartOf": "{} is part of {}",
    "ReceivesAction": "{} can be {}",
    "RelatedTo": "{} is related to {}",
    "SimilarTo": "{} is similar to {}",
    "SymbolOf": "{} is a symbol of {}",
    "Synonym": "{} means the same as {}",
    "UsedFor": "{} is used for {}",
    "dbpedia/capital": "the capital of {} is {}",
    "dbpedia/field": "the field of {} is {}",
    "dbpedia/genre": "the genre of {} is {}",
    "dbpedia/genus": "the genus of {} is {}",
    "dbpedia/language": "the language of {} is {}",
    "dbpedia/leader": "the leader of {} is {}",
    "dbpedia/occupation": "the occupation of {} is {}",
    "dbpedia/product": "{} makes {}",
}

# These are about a word's spelling, and say nothing of the thing.
SPELLING_RELATIONS = frozenset(["DerivedFrom", "EtymologicallyDerivedFrom", "EtymologicallyRelatedTo", "FormOf"])

# The words by which a question asks for a relation.
_CUES = {
    "AtLocation LocatedNear": "where|found|find|place|room|located|location|live|lives|habitat|kept|stored?",
    "CapableOf NotCapableOf": "capable|able|ability|can(?! be| you| we| i)|doing",
    "Causes": "causes?|caused|effect|result|happens?",
    "CreatedBy": "created?|invented|makes?|made by|produce[sd]?",
    "Desires NotDesires": "wants?|likes|desires?|loves?|enjoys?|eats?|favorite",
    "HasA PartOf": "parts?|has|have|contains?",
    "HasPrerequisite": "needs?|needed|requires?|required|before",
    "HasProperty NotHasProperty": "property|colou?rs?|shape|taste|describe",
    "IsA InstanceOf": "kinds?|types?|sort|breed|species|category|class|family|genus|(?<!what )is an?|belongs?",
    "MadeOf": "made|materials?|ingredients?",
    "MotivatedByGoal": "why|reason",
    "ReceivesAction": "can be",
    "RelatedTo SimilarTo": "relate[ds]?|associated|compare[ds]?|similar|than",
    "SymbolOf": "symbol|symboli[sz]es?|represents?|means?",
    "Synonym DefinedAs": "called|another name|term|known as",
    "UsedFor NotUsedFor": r"used?|uses|purpose|function|for(?=\W*$)",
}
_CUE_PATTERNS = {names: re.compile(rf"\b(?:{cue})\b", re.IGNORECASE) for names, cue in _CUES.items()}
_PREPOSITIONS = ("at_", "for_", "in_", "inside_", "near_", "on_", "under_")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_PARTICIPLE = re.compile(
    r"(?:\w+[^e]ed|made|known|built|kept|sold|found|held|born|fed|led|sent|bought|part) "
    r"(?:at|by|for|from|in|of|on|to|with)"
)


def asked_relations(question: str) -> set[str]:
    """Return the relations that a question's wording asks for, such as AtLocation for "where"."""
    return {name for names, cue in _CUE_PATTERNS.items() if cue.search(question) for name in names.split()}


def standard_relations(relation: str) -> set[str]:
    """Return ConceptNet's relation itself, or for a user's own those that its name suggests: AtLocation for KeptIn."""
    return {relation} if relation in TEMPLATES else asked_relations(relation_text(relation).removeprefix("has "))


def relation_text(relation: str) -> str:
    """Spell out a relation's name: "ServicedAt" becomes "serviced at"."""
    return " ".join(_NAME_PART.findall(relation.removeprefix("dbpedia/"))).lower()


def verbalize(start: str, relation: str, end: str) -> str:
    """Write a triple as a sentence. A relation that ConceptNet does not have is read by its name."""
    if relation in TEMPLATES:
        template = TEMPLATES[relation]
        if end.startswith(_PREPOSITIONS):
            template = re.sub(r" (?:at|for) {}$", " {}", template)  # not "found at in a zoo"
        text = template.format(term_text(start), term_text(end))
    else:
        verb = relation_text(relation)
        if _PARTICIPLE.fullmatch(verb):
            verb = f"is {verb}"
        text = f"{term_text(start)} {verb} {term_text(end)}"
    return f"{text[:1].upper()}{text[1:]}."
