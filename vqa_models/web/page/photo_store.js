// Keeps the last few photos in the browser, so that an address can name one and a reload finds it again.
const KEPT_PHOTOS = 10;
const inMemory = new Map(); // also serves where the browser refuses to store anything

const done = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function withStore(action) {
  try {
    const opening = indexedDB.open("kbtools");
    opening.onupgradeneeded = () => opening.result.createObjectStore("photos");
    const database = await done(opening);
    const store = database.transaction("photos", "readwrite").objectStore("photos");
    database.close(); // once that transaction has ended
    return await action(store);
  } catch (error) {
    console.warn("Photos will not outlast a reload:", error);
  }
}

// Stores a photo and returns its id. Ids sort by age.
export async function savePhoto(photo) {
  const id = Date.now().toString(36) + Math.random().toString(36).slice(2, 6);
  inMemory.set(id, photo);
  for (const old of [...inMemory.keys()].slice(0, -KEPT_PHOTOS)) inMemory.delete(old);
  await withStore(async (store) => {
    store.put(photo, id);
    for (const old of (await done(store.getAllKeys())).slice(0, -KEPT_PHOTOS)) store.delete(old);
  });
  return id;
}

export const loadPhoto = async (id) => inMemory.get(id) ?? withStore((store) => done(store.get(id)));

export async function deletePhoto(id) {
  inMemory.delete(id);
  await withStore((store) => done(store.delete(id)));
}
