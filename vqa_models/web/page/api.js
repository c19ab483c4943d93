// Calls the server's JSON routes. A refusal becomes an Error with the reply's other keys, such as `suggestions`.
export async function call(route, query = {}, { body, signal } = {}) {
  let reply;
  try {
    reply = await fetch(`api/${route}?${new URLSearchParams(query)}`, { method: body ? "POST" : "GET", body, signal });
  } catch {
    throw new Error("The server does not answer. Start kbtools serve again, then try once more.");
  }
  const failed = { error: `The server failed (HTTP ${reply.status}). Its terminal shows why.` };
  const result = await reply.json().catch(() => failed);
  if (result.error) throw Object.assign(new Error(result.error), result);
  return result;
}
