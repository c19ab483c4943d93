"""How a fact is asked: for each relation, the question for its end and the question for its start."""

import re

_QUESTIONS = {
    "AtLocation": ("where would you find {}?", "what can be found in {}?"),
    "Antonym": ("what is the opposite of {}?",) * 2,
    "CapableOf": ("what can {} do?", "what can {}?"),
    "Causes": ("what does {} cause?", "what causes {}?"),
    "CreatedBy": ("how is {} made?", "what does {} make?"),
    "Desires": ("what does {} like?", "who likes {}?"),
    "HasA": ("what does {} have?", "what has {}?"),
    "HasContext": ("what field is {} from?", "what is a term in {}?"),
    "HasPrerequisite": ("what do you need to {}?", "what requires {}?"),
    "HasProperty": ("how would you describe {}?", "what is {}?"),
    "HasSubevent": ("what happens when you {}?", "when do you {}?"),
    "InstanceOf": ("what kind of thing is {}?", "what is the name of this {}?"),
    "IsA": ("what kind of thing is {}?", "what type of {} is this?"),
    "MadeOf": ("what is {} made of?", "what is made from {}?"),
    "MotivatedByGoal": ("why would you {}?", "what would you do to {}?"),
    "PartOf": ("what is {} part of?", "what is a part of {}?"),
    "ReceivesAction": ("what can be done to {}?", "what can be {}?"),
    "RelatedTo": ("what is {} related to?",) * 2,
    "SimilarTo": ("what is {} similar to?",) * 2,
    "Synonym": ("what is another name for {}?",) * 2,
    "UsedFor": ("what is {} used for?", "what is used for {}?"),
}
# About spelling, or about what is not so.
_NEVER_ASKED = re.compile(r"Not[A-Z].*|Etymologically.*|DerivedFrom|DistinctFrom|FormOf|ExternalURL")


def questions_for(relation: str) -> tuple[str, ...]:
    """Two questions with {} for the concept that is given, or none. A user's own relation is asked by its name."""
    if _NEVER_ASKED.fullmatch(relation):
        return ()
    name = " ".join(re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*", relation.removeprefix("dbpedia/"))).lower()
    return _QUESTIONS.get(relation) or (f"{{}} {name} what?", f"what {name} {{}}?")
