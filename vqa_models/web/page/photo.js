// The photo panel: takes a file that is chosen, dropped or pasted, and shows a stored photo.
import { call } from "./api.js";
import { byId } from "./dom.js";
import { savePhoto } from "./photo_store.js";

let opening = null; // resolves to whether the file that was chosen last could be opened

// Calls `onOpened(id)` for each new photo, unless another file has been chosen meanwhile.
export function watchForPhotos(onOpened) {
  function choose(file) {
    if (!file) return;
    setStatus(`Opening ${file.name}…`, "waiting");
    const attempt = open(file).then(
      (id) => settle(() => onOpened(id), true),
      (error) => settle(() => setStatus(error.message, "error"), false), // the photo on screen stays
    );
    function settle(report, isOpen) {
      if (opening === attempt) {
        opening = null;
        setStatus("");
        report();
      }
      return isOpen;
    }
    opening = attempt;
  }
  byId("file").onchange = ({ target }) => {
    choose(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    choose(event.dataTransfer.files[0]);
  };
  document.onpaste = (event) => choose(event.clipboardData.files[0]);
}

// Waits for any file that is being opened. Resolves to false if it was refused.
export async function photoIsReady() {
  let isOpen = true;
  while (opening) isOpen = await opening;
  return isOpen;
}

export function showPhoto(photo) {
  byId("chosen").hidden = !photo;
  byId("drop").hidden = Boolean(photo);
  if (!photo) return;
  byId("photo").src = photo.url;
  byId("frame").style.setProperty("--ratio", photo.size[0] / photo.size[1]);
  byId("photo-name").textContent = photo.name;
}

export function clearRefusal() {
  if (!opening) setStatus("");
}

async function open(file) {
  const { largest_upload: limit } = await call("runs");
  if (file.size > limit) throw new Error(`${file.name} is larger than ${limit >> 20} MB. Scale it down.`);
  const bytes = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Choose one photo's file.`);
  });
  const { url, size } = await call("preview", { name: file.name }, { body: bytes });
  return savePhoto({ name: file.name, bytes, url, size });
}

function setStatus(text, className = "") {
  Object.assign(byId("photo-status"), { textContent: text, className });
}
