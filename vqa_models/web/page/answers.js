// A reply's answers, beside the answer without knowledge.
import { element, percent, quiet, weighted } from "./dom.js";

const GUESS = 0.3; // of vlm's calibrated score

// `run` is the run's details. `baselineReply` is a promise of its baseline's reply, if it has one.
export function answers(reply, run, baselineReply) {
  const best = reply.answers[0];
  const scores = run.model === "vlm"
    ? `A score is the accuracy to expect.${best.score < GUESS ? " This answer is only a guess." : ""}`
    : "A score is the model's own probability.";
  if (!run.knowledge.length) return element("div", side("Answer", "best", ranking(reply.answers)), quiet(scores));

  const without = side("Without knowledge", "plain");
  const verdict = element("p.verdict");
  const alone = reply.evidence.model_alone;
  if (alone) {
    without.append(ranking([alone]), quiet("The same model, from the photo alone."));
    verdict.append(alone.answer === best.answer ? "Knowledge did not change the answer." : "Knowledge changed the answer.");
  } else if (baselineReply) {
    const waiting = without.appendChild(element("p.waiting", `Asking ${run.baseline}…`));
    const caveat = run.baseline_differs.length ? ` Its settings differ too: ${run.baseline_differs.join(", ")}.` : "";
    const origin = quiet(`From ${run.baseline}, a separate run trained without it.${caveat}`);
    baselineReply.then(
      (other) => waiting.replaceWith(ranking(other.answers), origin),
      (error) => waiting.replaceWith(element("p.error", error.message)),
    );
  } else {
    without.append(quiet("This run learned with its knowledge, so it cannot answer without."));
    if (run.train_baseline) without.append(quiet("To compare, train one with the same options: ", command(run.train_baseline)));
  }
  const sides = element("div.sides", without, side("With knowledge", "best", ranking(reply.answers)));
  return element("div", sides, verdict, quiet(scores));
}

const side = (title, style, ...content) => element(`div.side.${style}`, element("h3", title), ...content);

// Each word is a span, or a line could break after the dashes of an option.
const command = (text) => element("code", ...text.split(" ").flatMap((word) => [element("span", word), " "]));

function ranking(ranked) {
  const item = ({ answer, score }) => weighted(element("li.answer", element("span", answer), element("span.score", percent(score))), score);
  return element("ol", ...ranked.map(item));
}
