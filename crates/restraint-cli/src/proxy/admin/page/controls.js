// A control is a dialog. Nothing is sent until it is confirmed, and its messages are always in view.

const MODES = {
  automatic: ["Automatic", "The breaker opens and closes on its own evidence."],
  "forced-open": ["Forced open", "Send nothing to this upstream. With no other upstream, every request gets a 503."],
  "forced-closed": ["Forced closed", "Keep sending to this upstream, even if it fails."],
};
const SHEDDING = {
  sheddable: ["Only under overload", "Refuse work only when a limit is reached."],
  normal: ["All sheddable work", "Requests that are marked sheddable get a 503."],
  critical: ["All but critical work", "Nearly every request gets a 503. Health checks still pass."],
};
const TOAST_MS = 6000;

const nameOfChoice = (value) => (MODES[value] ?? SHEDDING[value])?.[0] ?? value;

const circuitControl = (dependency, upstream) => ({
  title: `${dependency}: the circuit of ${upstream}`,
  choices: MODES,
  path: "breaker",
  body: (mode) => ({ dependency, upstream, mode }),
  current: () => dependencyNamed(dependency)?.upstreams.find(({ url }) => url === upstream)?.breaker?.mode,
});

const sheddingControl = (dependency) => ({
  title: `${dependency}: what to shed`,
  choices: SHEDDING,
  path: "shed",
  body: (below) => ({ dependency, below }),
  current: () => dependencyNamed(dependency)?.admission?.shed_below,
});

const dialog = byId("control");
const form = dialog.querySelector("form");
let shownControl;
// A change whose reply never came, until the proxy shows what became of it.
let doubt;
let toastTimer;

function openControl(control) {
  shownControl = control;
  show(dialog, "title", control.title);
  list(byId("choices"), "choice", Object.entries(control.choices), ([value]) => value, (label, [value, [name, effect]]) => {
    Object.assign(label.querySelector("input"), { value, checked: value === control.current() });
    show(label, "name", name);
    show(label, "effect", effect);
  });
  form.reason.value = "";
  announce("control-message", null);
  drawControl();
  dialog.showModal();
  form.querySelector(":checked")?.focus();
}

// The dialog may have been closed, or opened on another control, since the change was sent.
function tell(control, text, tone) {
  if (dialog.open && control === shownControl) return announce("control-message", text, tone);
  announce("toast", `${control.title}. ${text}`, tone);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => announce("toast", null), TOAST_MS);
}

function drawControl() {
  const current = shownControl?.current();
  show(dialog, "current", current ? `${view.isStale ? "Last seen" : "In force now"}: ${nameOfChoice(current)}` : "The proxy no longer has this control.");
  if (doubt && view.askedAt > doubt.since) {
    const { control, value } = doubt;
    const isMade = control.current() === value;
    const state = isMade ? "the change is in force" : `the change is not in force, as of ${timeOfDay(view.now)}`;
    tell(control, `No reply came, but the proxy now reports that ${state}.`, isMade ? "good" : "warning");
    if (isMade || !dialog.open) doubt = null;
  }
}

async function sendChange(control, value) {
  const token = form.token.value.trim();
  if (!/^[!-~]+$/.test(token)) throw new Refused("A token has only ASCII letters, digits and punctuation.");
  const body = JSON.stringify({ ...control.body(value), by: form.by.value, reason: form.reason.value });
  await ask(control.path, { method: "POST", headers: { authorization: `Bearer ${token}` }, body });
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const [control, value] = [shownControl, form.choice.value];
  doubt = null;
  byId("confirm").disabled = true;
  tell(control, "Sending…", "quiet");
  try {
    await sendChange(control, value);
    if (control === shownControl) dialog.close();
    tell(control, `Now: ${nameOfChoice(value)}.`, "good");
  } catch (error) {
    if (error instanceof Refused) {
      tell(control, `Nothing was changed. ${error.message}`, "critical");
    } else {
      doubt = { control, value, since: performance.now() };
      tell(control, "No reply came, so the change may or may not have been made. Asking the proxy…", "critical");
    }
  }
  byId("confirm").disabled = false;
};
byId("cancel").onclick = () => dialog.close();
