// The clipboard is offered only to secure pages. Elsewhere the text is selected for the reader.
async function copy(code, button) {
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    write(button, "Copied");
  } catch {
    write(button, "Selected");
  }
  setTimeout(() => write(button, "Copy"), 2000);
}

function drawRun(item, run) {
  show(item, "id", run.id);
  show(item, "status", run.needs_person ? `${run.status}, needs a person` : run.status, run.needs_person || run.waiting?.overdue ? "warning" : "quiet");
  show(item, "facts", joined([run.job, run.attempts != null && counted(run.attempts, "attempt"), moment(run.updated)]));
  const step = run.exit?.step && ` at step “${run.exit.step}”`;
  const exit = run.exit && run.exit.reason !== "completed" && `It stopped${step || ""}: ${run.exit.reason}.`;
  show(item, "note", run.damaged ? "Its record can't be read." : exit || run.waiting?.text);
  list(item.querySelector(".commands"), "command", run.commands, (it) => it.command, (row, { when, command }) => {
    show(row, "when", when);
    show(row, "command", command);
    row.querySelector("button").onclick = ({ target }) => copy(row.querySelector("code"), target);
  });
}

async function refreshRuns() {
  if (!view.runs) return;
  try {
    const runs = await ask("runs");
    list(byId("runs-list"), "run", runs, ({ id }) => id, drawRun);
    write(byId("runs-note"), runs.length ? "At most 100, starting with those that need a person." : "There are no runs.");
  } catch (error) {
    write(byId("runs-note"), `This list may be old. ${error.message}`);
  }
}
