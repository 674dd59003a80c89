// Choosing a call, a gap or a frame, and the panel that tells of it.
const MAX_CALLERS = 1000;
const HELP = `Click a call for its details, and double-click or press F to fit it.
The wheel zooms and a drag pans; so do W, S, A and D. With Shift the wheel scrolls.
The arrow keys go to a call's caller, its slowest callee, and the calls before and after it.
Grey is time off the CPU. Red is a gap; on the ruler, one in a CPU's trace.
The page's address holds what you see, and can be sent on with the file.`;

const element = (tag, textContent, properties) => Object.assign(document.createElement(tag), { textContent }, properties);
const action = (tag, text, act, properties) => element(tag, text, { onclick: () => (act(), settle()), ...properties });

function showDetails(...parts) {
  byId("details").replaceChildren(...parts.filter(Boolean));
  byId("details").scrollTop = 0;
}

// Only a runaway recursion has more than can be listed. The last link then leads on to the rest.
function callerLinks(call) {
  const parts = [], link = (text, target) => parts.push(action("a", text, () => goToCall(target)), " < ");
  let caller = callerOf(call);
  for (let listed = 0; caller && listed < MAX_CALLERS; caller = callerOf(caller), listed++) link(nameOf(caller), caller);
  if (caller) link(`and ${count(laneOf(caller) + 1)} more`, caller);
  return parts;
}

function selectCall(call, place) {
  Object.assign(state, { selected: call, gap: null });
  if (!call) return showDetails(element("span", HELP, { className: "hint" }));
  const flags = flagsText(call);
  showDetails(element("b", nameOf(call)), `: ${measuresText(call)}\n`, flags && element("i", `${flags}\n`),
    "in ", ...callerLinks(call), call.track.title,
    place && element("span", `\nNumber ${count(place)} of the ${count(state.marks.total)} marked.`, { className: "hint of-marks" }));
}

function goToCall(call) {
  if (call) selectCall(call), reveal(call);
}

function selectGap(gap) {
  Object.assign(state, { selected: null, gap });
  showDetails(element("b", `Gap ${count(gap.index + 1)} of ${count(model.gaps.length)}`, { className: "alert" }),
    `${gap.text.replace(/^gap/, "")}\n${gapPlaceText(gap)}\n`, element("b", "What to do: "), `${remedyText(gap)}.`);
}

function visitGap(step) {
  const gap = model.gaps.at(((state.gap?.index ?? Math.min(-step, 0)) + step) % model.gaps.length);
  if (gap) selectGap(gap), revealGap(gap);
}

function setMarks(marks) {
  const scope = marks?.path ? ` of ${about.texts[marks.path.name]}` : marks?.hasHidden ? " outside the kernel" : "";
  state.marks = marks;
  byId("details").querySelector(".of-marks")?.remove();
  byId("matches").textContent = marks ? countedAll(marks.counts) + scope : "";
  byId("matches").title = marks?.hasHidden ? "Tick Kernel to find the others" : "";
  byId("slowest").disabled = !marks?.total;
}

function runSearch() {
  const query = byId("search").value.trim();
  setMarks(query ? markMatches(query) : null);
}

function clearMarks() {
  byId("search").value = "";
  flame.focus = flame.root;
  setMarks(null);
}

// The first visit is to the slowest, whichever call was chosen before the marks were made.
function visitSlowest(step) {
  const { marks } = state, next = marks && nextMarked(marks, marks.wasVisited ? state.selected : null, step);
  if (!next) return;
  marks.wasVisited = true;
  selectCall(next.call, next.place);
  fit(next.call);
}

// One of the grey frames above the graph, or none, undoes the choice.
function chooseFrame(path) {
  if (state.marks?.path) clearMarks();
  flame.focus = flame.root;
  if (!path?.parent || path.depth < flame.root.depth) return selectCall(state.selected);
  clearMarks();
  setMarks(markPath(flame.runs, flame.focus = path));
  Object.assign(state, { selected: null, gap: null });
  const text = element("span", `${frameText(path)}\nMarked in the timeline. `, { className: "of-marks" });
  text.append(action("button", "Go to the slowest", () => visitSlowest(1), { id: "frame-slowest" }));
  showDetails(text);
}

