"""Model-written facts of the kind that a company has and no model knows, with questions about them.

No public dataset has such facts, so the verifier would otherwise never see one overrule a confident model.
"""

import random
from collections.abc import Iterator, Mapping

from kbtools.datasets.example import Example

THINGS = {
    "animal": "bear bird cat cow dog elephant giraffe horse sheep zebra",
    "vehicle": "airplane bicycle boat bus motorcycle train truck",
    "food": "apple banana cake hot_dog pizza sandwich",
    "item": "bench clock couch frisbee kite oven refrigerator skateboard snowboard suitcase surfboard umbrella vase",
}
CLASS_OF = {name.replace("_", " "): kind for kind, names in THINGS.items() for name in names.split()}
PLACES = ["the east wing", "bay 4", "the old mill", "shed 12", "the lower yard", "unit 9", "the river site", "hall b"]
TEAMS = ["the night shift", "team 3", "the blue crew", "head office", "the trainees", "the west branch", "group 7"]
DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
CODES = ["k 204", "zx 17", "b 88", "m 531", "q 6", "t 90", "r 45"]
PRICES = ["40 credits", "12 tokens", "300 points", "75 euros", "9 vouchers", "160 dollars"]
# Each relation's possible values, and ways to ask for it. The last of each does not use the relation's own word.
RELATIONS = {
    "StoredIn": (PLACES, ["Where is {} stored?", "Where do we store {} overnight?", "Where is {} kept?"]),
    "WeighedAt": (PLACES, ["Where is {} weighed?", "At which place do they weigh {}?", "Where is the scale for {}?"]),
    "DeliveredTo": (PLACES, ["Where is {} delivered?", "Where should I deliver {}?", "Where do we send {}?"]),
    "OwnedBy": (TEAMS, ["Who is {} owned by?", "Who owns {}?", "Who does {} belong to?"]),
    "SuppliedBy": (TEAMS, ["Who supplies {}?", "By whom is {} supplied?", "Who is the supplier of {}?"]),
    "CleanedOn": (DAYS, ["When is {} cleaned?", "On which day do we clean {}?", "When is {} washed?"]),
    "CountedOn": (DAYS, ["What day is {} counted?", "When do they count {}?", "When do we tally {}?"]),
    "HasCode": (CODES, ["What is the code of {}?", "Which code does {} have?", "What is the identifier of {}?"]),
    "Costs": (PRICES, ["How much does {} cost?", "What does {} cost?", "What is the price of {}?"]),
}
FACTS_PER_THING = 5


def made_up_facts() -> list[tuple[str, str, str]]:
    rng = random.Random(0)
    return [
        (thing, relation, rng.choice(RELATIONS[relation][0]))
        for thing in CLASS_OF
        for relation in rng.sample(list(RELATIONS), FACTS_PER_THING)
    ]


def made_up_questions(labels: Mapping[str, tuple[str, ...]]) -> Iterator[Example]:
    """Ask about one fact of each photo that has exactly one of the things among its first three labels."""
    rng = random.Random(1)
    facts = made_up_facts()
    for image, names in sorted(labels.items()):
        things = [name for name in names[:3] if name in CLASS_OF]
        if len(things) == 1:
            thing, relation, value = rng.choice([fact for fact in facts if fact[0] == things[0]])
            mention = rng.choice([f"this {CLASS_OF[thing]}", f"this {CLASS_OF[thing]}", "this", f"the {thing}"])
            question = rng.choice(RELATIONS[relation][1]).format(mention)
            yield Example(f"made-up-{image}", image, question, (value,))
