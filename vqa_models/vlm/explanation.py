"""Choose the facts and sentences to show with an answer: those that raised its score and are on the subject."""

from kbtools.retrieval.passage import Passage
from kbtools.retrieval.word_index import word_ids
from kbtools.wikipedia.queries import Query
from vqa_models.reply import Evidence, SentenceEvidence
from vqa_models.vlm.evidence import Candidate
from vqa_models.vlm.verifier import Verifier

MIN_GAIN = 0.2  # logits
MIN_SHARE_OF_BEST = 0.7
SURE_LABELS = 5


def supporting_evidence(verifier: Verifier, candidate: Candidate, lookup: Query) -> Evidence:
    """Return a candidate's facts and sentences, of each kind only if the verifier would score it lower without them.

    `lookup` is what they were retrieved for.
    """
    facts = _helpful_passages(verifier, candidate, "fact")
    sentences = _helpful_passages(verifier, candidate, "sentence")
    overruled = candidate.features.get("sure_vote", 0) > 0  # such facts are shown even if they are beside the point
    return Evidence(
        facts=[
            fact.to_fact_json() for fact in facts if overruled or _starts_from_query(fact, candidate.answer, lookup)
        ],
        sentences=[
            SentenceEvidence(weight=each.score, title=each.title, text=each.text, url=each.url)
            for each in sentences
            if _is_on_the_subject(each, candidate.answer, lookup)
        ],
    )


def _helpful_passages(verifier: Verifier, candidate: Candidate, kind: str) -> list[Passage]:
    passages = candidate.passages.get(kind)
    if not passages:
        return []
    features = candidate.features
    ablations = [features | {"evidence": features["evidence"] - candidate.evidence[f"{kind}_match"]}]
    if kind == "fact":
        ablations.append(features | {"vote": 0.0, "log_vote": 0.0, "sure_vote": 0.0})
    logit, *logits_without = verifier.scorer.logits([features, *ablations])
    if logit - min(logits_without) < MIN_GAIN:
        return []
    return [passage for passage in passages if passage.score >= MIN_SHARE_OF_BEST * passages[0].score]


def _starts_from_query(fact: Passage, answer: str, lookup: Query) -> bool:
    """Tell whether a fact joins the answer to the question or the photo. That owls eat mice says nothing of a cat."""
    other_end = set(word_ids(f"{fact.start} {fact.end}")) - set(word_ids(answer))
    return not other_end.isdisjoint(word_ids(" ".join([*lookup.words, *lookup.labels[:SURE_LABELS]])))


def _is_on_the_subject(sentence: Passage, answer: str, lookup: Query) -> bool:
    """Tell whether a sentence's article is about the answer or the query. Most others share its words by chance."""
    known = word_ids(" ".join([answer, *lookup.words, *lookup.labels[:SURE_LABELS]]))
    return set(word_ids(sentence.title)) <= set(known)
