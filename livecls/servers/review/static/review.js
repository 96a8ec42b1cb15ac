// Text from the log reaches the page only through textContent and other DOM properties.

const POLL_INTERVAL_MS = 1000;
const OFFLINE_MESSAGE = "Cannot reach livecls review. Check that it is running.";
const SPECTROGRAM_ROWS = 128;
const PALETTE = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const undoStack = [];
let events = [], selected = null, modelLabels = [], revision = null, mediaKey = null;
let isAutoplaying = false; // Once the user plays a clip, each selected clip plays.
let taskQueue = Promise.resolve();

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error(OFFLINE_MESSAGE);
  });
  if (ui.message.textContent === OFFLINE_MESSAGE) showMessage("");
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const requestJson = async (path, options) => (await request(path, options)).json();

function showMessage(text, className = "") {
  Object.assign(ui.message, { textContent: text, className });
}

// Tasks run in order, so that fast key presses and polling never act on stale state.
function enqueueTask(task) {
  taskQueue = taskQueue.then(task).catch((error) => showMessage(error.message, "error"));
  return taskQueue;
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const timeFormat = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const axisFormat = new Intl.DateTimeFormat([], { dateStyle: "short", timeStyle: "short" });
const formatLabel = (event) => `${event.label} · ${Math.round(100 * event.confidence)}%`;

function formatFilterTime(timestamp) {
  const offsetS = 60 * new Date(1000 * timestamp).getTimezoneOffset();
  return new Date(1000 * (timestamp - offsetS)).toISOString().slice(0, 19).replace("T", " ");
}

function formatVerdict(event) {
  if (event.true_label) return `→ ${event.true_label}`;
  return { right: "✓ right", wrong: "✗ wrong" }[event.verdict] ?? "";
}

function renderRow(event) {
  const row = event.row ?? createElement("li", { onclick: () => selectEvent(event) });
  row.replaceChildren(
    createElement("span", { className: "label" }, formatLabel(event)),
    createElement("span", { className: `verdict ${event.verdict ?? ""}` }, formatVerdict(event)),
    createElement("span", { className: "source" }, event.source ?? ""),
    createElement("time", {}, timeFormat.format(1000 * event.at)),
  );
  event.row = row;
}

function renderTimeline({ timeline, count }) {
  const { start = 0, step_s: stepS = 0, counts = [] } = timeline ?? {};
  const maxCount = Math.max(...counts);
  ui.timeline.replaceChildren(...counts.map((binCount, index) => {
    const since = start + index * stepS;
    const bar = createElement("button", {
      title: `${binCount} from ${timeFormat.format(1000 * since)}`,
      disabled: !binCount,
      tabIndex: -1,
      onclick() {
        ui.filters.elements.since.value = formatFilterTime(since);
        ui.filters.elements.until.value = formatFilterTime(since + stepS);
        enqueueTask(applyFilters);
      },
    });
    bar.style.setProperty("--height", `${binCount && 6 + (94 * binCount) / maxCount}%`);
    return bar;
  }));
  ui.start.textContent = timeline ? axisFormat.format(1000 * start) : "";
  ui.end.textContent = timeline ? axisFormat.format(1000 * (start + counts.length * stepS)) : "";
  ui.total.textContent = `${count.toLocaleString()} event${count === 1 ? "" : "s"}`;
}

async function renderMedia(event) {
  const showProblem = (text) => {
    Object.assign(ui["no-clip"], { textContent: text, hidden: !text });
    ui.media.hidden = Boolean(text);
  };
  ui.audio.pause();
  showProblem(event.has_clip ? "" : "This event has no clip. --save-clips saves them.");
  if (!event.has_clip) return;
  ui.audio.src = `api/events/${event.key}/audio`;
  if (isAutoplaying) ui.audio.play().catch(() => {}); // A later selection interrupts it.
  try {
    const response = await request(`events/${event.key}/spectrogram`);
    const levels = new Uint8Array(await response.arrayBuffer());
    if (event === selected) drawSpectrogram(levels);
  } catch (error) {
    if (event === selected) showProblem(error.message);
  }
}

function drawSpectrogram(levels) {
  const image = new ImageData(levels.length / SPECTROGRAM_ROWS, SPECTROGRAM_ROWS);
  image.data.fill(255);
  levels.forEach((level, index) => {
    const position = (level / 256) * (PALETTE.length - 1);
    const [low, high] = PALETTE.slice(Math.floor(position));
    for (let channel = 0; channel < 3; channel++) {
      image.data[4 * index + channel] = low[channel] + (high[channel] - low[channel]) * (position % 1);
    }
  });
  Object.assign(ui.spectrogram, { width: image.width, height: image.height });
  ui.spectrogram.getContext("2d").putImageData(image, 0, 0);
}

function selectEvent(event, { scroll = true } = {}) {
  selected?.row.removeAttribute("aria-current");
  selected = event;
  ui.detail.hidden = !event;
  if (!event) return ui.audio.pause();
  event.row.setAttribute("aria-current", "true");
  ui.title.textContent = formatLabel(event);
  ui.about.textContent =
    `${event.length_s.toFixed(1)} s · ${event.model} · ${event.start_s.toFixed(1)} s into ${event.source ?? "the input"}`;
  // A sound's clip is saved some seconds after its event.
  if (mediaKey !== (mediaKey = `${event.key} ${event.has_clip}`)) renderMedia(event);
  if (scroll) event.row.scrollIntoView({ block: "nearest" });
}

// `mode` is "replace" for new filters, "newer" after a write to the log, or "older" for paging.
async function loadEvents(mode) {
  const query = new URLSearchParams(location.search);
  if (mode === "older") {
    query.set("before_at", events.at(-1).at);
    query.set("before_rowid", events.at(-1).rowid);
  }
  const page = await requestJson(`events?${query}`);
  const eventsByKey = new Map(mode === "replace" ? [] : events.map((event) => [event.key, event]));
  const isDisjoint = mode === "newer" && !page.events.some(({ key }) => eventsByKey.has(key));
  // Without an overlap, the list would have a hole. Replace it, unless a review is in progress.
  if (isDisjoint && page.has_more && !query.has("verdict")) {
    if (selected && (undoStack.length || isAutoplaying)) {
      revision = page.revision;
      showMessage("Many new events arrived. Reload the page to list them.");
      return renderTimeline(page);
    }
    eventsByKey.clear();
  }
  if (mode === "older" || !eventsByKey.size) ui.more.hidden = !page.has_more;
  for (const fields of page.events) {
    const event = Object.assign(eventsByKey.get(fields.key) ?? {}, fields);
    eventsByKey.set(event.key, event);
    renderRow(event);
  }
  events = [...eventsByKey.values()].sort((a, b) => b.at - a.at || b.rowid - a.rowid);
  const rowTop = selected?.row.offsetTop, scrollTop = ui.list.scrollTop;
  ui.events.replaceChildren(...events.map((event) => event.row));
  const isKept = events.includes(selected);
  ui.list.scrollTop = isKept && scrollTop ? scrollTop + selected.row.offsetTop - rowTop : 0;
  selectEvent(isKept ? selected : events[0], { scroll: false });
  if (mode !== "older") revision = page.revision;
  modelLabels = page.model_labels;
  document.title = `${(ui.name.textContent = page.name)} · livecls review`;
  const select = ui.filters.elements.label;
  const knownLabels = new Set([...select.options].map((option) => option.value));
  select.append(...page.event_labels.filter((label) => !knownLabels.has(label)).map((label) => new Option(label, label)));
  renderTimeline(page);
}

async function applyFilters() {
  const query = new URLSearchParams([...new FormData(ui.filters)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  showMessage("");
  await loadEvents("replace");
}

async function loadCounts() {
  const { reviewed, applied } = await requestJson("corrections");
  ui.counts.textContent = `${reviewed} reviewed, ${applied} applied`;
  ui.apply.disabled = !reviewed && !applied;
  ui.revert.hidden = !applied;
}

async function loadSources() {
  const query = new URLSearchParams({ text: ui.filters.elements.source.value });
  const sources = await requestJson(`sources?${query}`);
  ui.sources.replaceChildren(...sources.map((source) => new Option(source, source)));
}

async function moveSelection(step) {
  if (step > 0 && selected === events.at(-1) && !ui.more.hidden) await loadEvents("older");
  selectEvent(events[events.indexOf(selected) + step] ?? selected);
}

async function saveVerdict(event, fields) {
  const options = { method: "PUT", body: JSON.stringify(fields) };
  const saved = await requestJson(`events/${event.key}/verdict`, options);
  // After a change of filters, the list has another object for the same event.
  const listedEvent = events.find(({ key }) => key === event.key);
  if (listedEvent) renderRow(Object.assign(listedEvent, saved));
  showMessage("");
  return listedEvent;
}

async function markEvent(fields, event = selected) {
  if (!event) return;
  const previous = { verdict: event.verdict, true_label: event.true_label };
  await saveVerdict(event, fields);
  undoStack.push([event, previous]);
  ui.undo.disabled = false;
  await moveSelection(1);
}

async function undoVerdict() {
  if (!undoStack.length) return;
  selectEvent((await saveVerdict(...undoStack.at(-1))) ?? selected);
  undoStack.pop();
  ui.undo.disabled = !undoStack.length;
}

function openLabelDialog() {
  const event = selected, input = ui["label-text"];
  if (!event) return;
  const saveLabel = (label) => {
    ui.dialog.close();
    enqueueTask(() => markEvent({ verdict: "wrong", true_label: label }, event));
  };
  input.value = "";
  input.oninput = () => ui.suggestions.replaceChildren(...modelLabels
    .filter((label) => label.toLowerCase().includes(input.value.trim().toLowerCase()))
    .map((label) => createElement("button", { onclick: () => saveLabel(label) }, label)));
  input.oninput();
  ui["label-form"].onsubmit = (submission) => {
    submission.preventDefault();
    saveLabel(input.value);
  };
  ui.dialog.showModal();
}

async function runAction(name) {
  showMessage("Working…");
  showMessage(await requestJson(name, { method: "POST" }));
  await loadCounts();
}

function togglePlayback() {
  isAutoplaying = ui.audio.paused;
  if (ui.media.hidden || !isAutoplaying) ui.audio.pause();
  else ui.audio.play().catch(() => {});
}

async function pollLog() {
  await enqueueTask(async () => {
    if (document.hidden || revision === (await requestJson("revision"))) return;
    await loadEvents("newer");
    await loadCounts();
  });
  setTimeout(pollLog, POLL_INTERVAL_MS);
}

const actions = {
  right: () => markEvent({ verdict: "right" }),
  wrong: () => markEvent({ verdict: "wrong" }),
  relabel: openLabelDialog,
  undo: undoVerdict,
  more: () => loadEvents("older"),
  apply: () => runAction("apply"),
  revert: () => runAction("revert"),
};
const selectNext = () => moveSelection(1), selectPrevious = () => moveSelection(-1);
const actionsByKey = {
  r: actions.right, w: actions.wrong, l: actions.relabel, u: actions.undo, " ": togglePlayback,
  j: selectNext, arrowdown: selectNext, k: selectPrevious, arrowup: selectPrevious,
};
for (const [id, action] of Object.entries(actions)) ui[id].onclick = () => enqueueTask(action);
document.onkeydown = (press) => {
  const action = actionsByKey[press.key?.toLowerCase()];
  const hasModifier = press.ctrlKey || press.metaKey || press.altKey;
  if (!action || hasModifier || ui.dialog.open || press.target.matches("#filters *")) return;
  press.preventDefault();
  enqueueTask(action);
};
ui.cancel.onclick = () => ui.dialog.close();
ui.spectrogram.onclick = togglePlayback;
ui.audio.onplay = () => (isAutoplaying = true);
ui.filters.onchange = () => enqueueTask(applyFilters);
ui.filters.onsubmit = (submission) => submission.preventDefault();
ui.filters.onreset = () => void setTimeout(ui.filters.onchange); // The fields are reset afterward.
ui.filters.elements.source.onfocus = ui.filters.elements.source.oninput = () => enqueueTask(loadSources);

for (const [name, value] of new URLSearchParams(location.search)) {
  const field = ui.filters.elements.namedItem(name);
  if (name === "label" && value) field.append(new Option(value, value));
  if (field) field.value = value;
}
enqueueTask(applyFilters);
enqueueTask(loadCounts);
pollLog();
