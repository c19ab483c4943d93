// The Ask view. Its address names a photo, a run and a question, and the reply on screen is always theirs.
import { answers } from "./answers.js";
import { call } from "./api.js";
import { boxDrawer, clearBoxes } from "./boxes.js";
import { announce, byId, element, onSubmit, quiet } from "./dom.js";
import { evidenceSections } from "./evidence.js";
import { clearRefusal, photoIsReady, showPhoto, watchForPhotos } from "./photo.js";
import { deletePhoto, loadPhoto } from "./photo_store.js";
import { go } from "./router.js";

const FIRST_QUESTION = "A run's first question loads its models, and may download them. The server's terminal shows the progress.";
const panel = byId("reply");
const replies = new Map(); // so that Back does not ask again
let photoId;

async function render({ photo: id, run: named, question }, signal) {
  photoId = id;
  if (question) byId("question").value = question;
  clearRefusal();
  clearBoxes();
  panel.replaceChildren(element("p.waiting", question ? "Answering…" : ""));

  const photo = id && (await loadPhoto(id));
  signal.throwIfAborted();
  showPhoto(photo);
  const { details } = await call("runs", {}, { signal });
  signal.throwIfAborted();
  const run = named ?? Object.keys(details)[0];
  showRuns(details, run);
  if (id && !photo) throw new Error("This browser does not have the photo that the address names. Choose it again.");
  if (question && !photo) throw new Error("Choose a photo first.");
  if (!question) return { content: introduction(photo) };

  if (![...replies.values()].some((each) => each.run === run)) panel.append(quiet(FIRST_QUESTION));
  const ask = async (name) => {
    const key = replyKey(name, question);
    if (!replies.has(key)) replies.set(key, { run: name, ...(await call("ask", { question, run: name }, { body: photo.bytes, signal })) });
    return replies.get(key);
  };
  const reply = await ask(run);
  signal.throwIfAborted();
  announce(`Answer: ${reply.answers[0].answer}`);
  const about = details[run] ?? { knowledge: reply.evidence.used, model: "vlm" }; // a variant, such as vlm:facts
  const content = [
    element("h2", question),
    answers(reply, about, about.baseline && ask(about.baseline)),
    ...evidenceSections(reply, boxDrawer(reply.evidence.objects, photo.size)),
  ];
  return { content, title: question };
}

const replyKey = (run, question) => JSON.stringify([photoId, run, question]);

function showRuns(details, chosen) {
  const names = Object.keys(details);
  const select = byId("run");
  if (String(names) !== String([...select.options].map((option) => option.value))) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  select.value = chosen;
  byId("run-description").textContent = details[chosen]?.description ?? "";
}

function introduction(photo) {
  return [
    element("h2", photo ? "Now ask a question" : "Ask about a photo"),
    quiet("Try one that takes knowledge to answer: what an animal eats, what a tool is for, or where a dish comes from."),
    quiet("The answer appears here with the facts and sentences behind it. The photo stays on this machine."),
  ];
}

// On a narrow screen the reply is below the form.
function revealReply() {
  if (panel.getBoundingClientRect().top > innerHeight / 2) panel.scrollIntoView();
}

onSubmit("ask", async (question) => {
  if (!(await photoIsReady())) return;
  replies.delete(replyKey(byId("run").value, question)); // the knowledge may have changed
  const answered = go("ask", { photo: photoId, run: byId("run").value, question });
  revealReply();
  await answered;
  revealReply();
});
watchForPhotos((id) => go("ask", { photo: id, run: byId("run").value }));
// Asking at once would load every model that the arrow keys pass.
byId("run").onchange = () => go("ask", { photo: photoId, run: byId("run").value });
byId("remove").onclick = async () => {
  await deletePhoto(photoId);
  await go("ask", { run: byId("run").value });
  byId("file").focus();
};

export const askView = { panel, render };
