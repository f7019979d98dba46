// Everything that the proxy sends is shown through textContent, so it stays text.

const byId = (id) => document.getElementById(id);
const copyOf = (id) => byId(id).content.firstElementChild.cloneNode(true);

const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
const percent = (share) => (share == null ? "" : `${count(share * 100)}%`);
const latency = (ms) => (ms == null ? "" : ms < 995 ? `${+ms.toPrecision(2)} ms` : `${+(ms / 1000).toPrecision(2)} s`);
const timeOfDay = (at) => new Date(at).toLocaleTimeString("en-GB");
const isToday = (at) => new Date(at).toDateString() === new Date().toDateString();
const moment = (at) => (isToday(at) ? timeOfDay(at) : `${new Date(at).toLocaleDateString("en-GB", { day: "numeric", month: "short" })} ${timeOfDay(at)}`);
const nameOfPlace = (url, address) => (address ? `${url} (${address})` : url);
const joined = (parts) => parts.filter(Boolean).join(" · ");

function span(ms) {
  const seconds = Math.max(1, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

// Text that has not changed is left alone, so that it can be selected and is not read out again.
function write(element, text, tone) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  if (tone) element.dataset.tone = tone;
  else delete element.dataset.tone;
}

const show = (root, field, text, tone) => write(root.querySelector(`[data-show="${field}"]`), text, tone);

function announce(id, text, tone) {
  write(byId(id), text, tone);
  byId(id).hidden = !text;
}

// Gives `parent` a copy of a template for each item. An item that stays keeps its element, and with
// it the focus and whatever is open.
function list(parent, template, items, keyOf, draw) {
  const keys = items.map((item, index) => JSON.stringify(keyOf(item, index)));
  const wanted = new Set(keys);
  const kept = new Map();
  for (const element of [...parent.children]) {
    if (wanted.delete(element.dataset.key)) kept.set(element.dataset.key, element);
    else element.remove();
  }
  items.forEach((item, index) => {
    const element = kept.get(keys[index]) ?? copyOf(template);
    kept.delete((element.dataset.key = keys[index]));
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
    draw(element, item);
  });
}

// The proxy itself said no. After any other error, a request may or may not have reached it.
class Refused extends Error {}

async function ask(path, options) {
  const response = await fetch(path, { signal: AbortSignal.timeout(options?.patience ?? 8000), ...options });
  const body = await response.json();
  if (response.ok) return body;
  throw response.status < 500 ? new Refused(body.detail) : new Error(body.detail);
}

// The latest that the proxy has said. Each dependency has its state, and beside it `recent`,
// `history` and `problems`.
let view = { dependencies: [] };
const dependencyNamed = (name) => view.dependencies.find((dependency) => dependency.name === name);
