// Drawing and input. A frame costs what is on the screen, not what is in the session. Names reach
// the page only through textContent and fillText.
const ROW = 17, RULER = 22, HEADING = 22, MIN_SPAN = 8;
const COUNTER_ROW = 34;
const CALL = NOUNS[about.source];
const NO_CODE = flagBit("no-code");
const byId = id => document.getElementById(id);
const count = number => Math.round(number).toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const countedAll = (counts, otherwise) => Object.values(NOUNS).filter(noun => counts[noun])
  .map(noun => counted(counts[noun], noun)).join(", ") || counted(0, otherwise);
const state = {
  model: null, from: 0, until: 1, found: null, visited: 0, selected: null, flame: null, focus: null, boxes: [],
  anchor: null, // the thread that stays in place when others change their height
};

function lengthText(length) {
  if (!about.isTime) return `${count(length)} instructions`;
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "us"]].find(([size]) => length >= size) || [1, "ns"];
  return `${+(length / scale).toPrecision(3)} ${unit}`;
}

function positionText(position, step = 1) {
  if (!about.isTime) return count(position);
  const digits = Math.min(6, Math.max(0, 6 - Math.floor(Math.log10(step))));
  return `${((position + about.origin) / 1e6).toFixed(digits)}ms`;
}

const hues = about.texts.map(text => [...text].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 997, 7));
const userColors = hues.map(hue => `hsl(${95 + hue % 170} 52% ${72 + hue % 3 * 4}%)`);
const kernelColors = hues.map(hue => `hsl(${24 + hue % 22} 80% 76%)`);
const paleColors = hues.map(hue => `hsl(${95 + hue % 170} 28% 89%)`);

function colorOf(name, flags) {
  if (state.found) return state.found.names[name] ? "#f06fd0" : paleColors[name];
  if (flags & NO_CODE) return "#f3a5a5";
  return (flags & (KERNEL | EXCEPTION) ? kernelColors : userColors)[name];
}

// A pane scrolls over its whole height, while its canvas stays in place and draws what is in view.
function beginDrawing(pane, height) {
  const canvas = pane.querySelector("canvas"), scale = devicePixelRatio;
  pane.firstChild.style.height = `${Math.max(height, pane.clientHeight)}px`;
  canvas.style.width = `${pane.clientWidth}px`;
  canvas.style.height = `${pane.clientHeight}px`;
  canvas.width = pane.clientWidth * scale;
  canvas.height = pane.clientHeight * scale;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, pane.clientWidth, pane.clientHeight);
  pen.font = "11px monospace";
  pen.textBaseline = "middle";
  pen.letterWidth = pen.measureText("m").width;
  return pen;
}

function drawBox(pen, x, y, width, color, label) {
  pen.fillStyle = color;
  pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
  const room = Math.floor((width - 6) / pen.letterWidth);
  if (room < 3) return;
  pen.fillStyle = "#1c2430";
  pen.fillText(label.length > room ? `${label.slice(0, room - 1)}\u2026` : label, x + 3, y + ROW / 2);
}

const timeline = byId("timeline");
const perPixel = () => (state.until - state.from) / timeline.clientWidth;
const threadHeight = thread => HEADING + (thread.collapsed || !thread.lanesInView ? 0 : thread.lanesInView * ROW + 6);

function pixelSpan(start, end, scale) {
  const left = Math.max(Math.floor((start - state.from) / scale), 0);
  return [left, Math.max(Math.min(Math.floor((end - state.from) / scale), 1e5) - left, 1)];
}

// Returns how many calls in view were not drawn by themselves.
function drawLane(pen, thread, lane, y, scale) {
  let merged = 0;
  for (let [row, last] = rowsWithin(thread, lane, state.from, state.until); row < last;) {
    const [left, width] = pixelSpan(thread.start[row], thread.end[row], scale);
    const name = thread.name[row];
    drawBox(pen, left, y, width, colorOf(name, thread.flags[row]), about.texts[name]);
    if (thread.source === "stacks" && width < 200) {
      pen.fillStyle = "#586577";
      pen.fillText(about.texts[name], left - 4 - pen.measureText(about.texts[name]).width, y + ROW / 2);
    }
    const next = lowerBound(thread.end, row + 1, last, state.from + (left + width) * scale);
    merged += next - row - 1;
    row = next;
  }
  return merged;
}

// Matches are drawn again on top, so that one narrower than a pixel still shows.
function drawMatches(pen, thread, lane, y, scale) {
  const rows = state.found.rows.get(thread), limit = thread.lanes[lane + 1];
  for (let row = lowerBound(thread.end, thread.lanes[lane], limit, state.from); ;) {
    row = rows[lowerBound(rows, 0, rows.length, row)];
    if (!(row < limit) || thread.start[row] > state.until) return;
    const [left, width] = pixelSpan(thread.start[row], thread.end[row], scale);
    if (width < 2) drawBox(pen, left, y, 2, colorOf(thread.name[row], 0), "");
    row = lowerBound(thread.end, row + 1, limit, state.from + (left + width + 1) * scale);
  }
}

function drawGaps(pen, thread, top, scale) {
  let drawnUntil = -1;
  for (const gap of thread.gaps) {
    if (gap.end < state.from || gap.start > state.until) continue;
    const [left, width] = pixelSpan(gap.start, gap.end, scale);
    if (left + width < drawnUntil + 1) continue;
    drawnUntil = left + width;
    pen.fillStyle = "rgba(214, 40, 40, 0.14)";
    pen.fillRect(left, top + HEADING, width, threadHeight(thread) - HEADING);
    pen.fillStyle = "#d62828";
    pen.fillRect(left, top + HEADING - 5, Math.max(width, 2), 4);
  }
}

function drawAbsences(pen, thread, top, scale) {
  const { start, end } = thread.absences;
  for (let i = lowerBound(end, 0, end.length, state.from); i < end.length && start[i] < state.until;) {
    const [left, width] = pixelSpan(start[i], end[i], scale);
    const visible = Math.min(width, timeline.clientWidth - left);
    if (end[i] - start[i] >= scale) {
      pen.globalCompositeOperation = "saturation";
      pen.fillStyle = "rgba(128, 128, 128, 0.7)";
      pen.fillRect(left, top + HEADING, visible, threadHeight(thread) - HEADING);
      pen.globalCompositeOperation = "source-over";
      pen.fillStyle = "#8793a5";
      pen.fillRect(left, top + HEADING - 4, width, 3);
    }
    if (visible > 120 && left + visible > thread.titleWidth + 120) {
      pen.fillStyle = "#586577";
      pen.fillText("off the CPU", left + visible - 12 * pen.letterWidth, top + 9);
    }
    i = lowerBound(end, i + 1, end.length, state.from + (left + width) * scale);
  }
}

function drawThread(pen, thread, top, scale) {
  const firstLane = Math.max(0, Math.floor((-top - HEADING) / ROW));
  const lastLane = thread.collapsed ? 0 : Math.min(thread.lanesInView, Math.ceil((timeline.clientHeight - top - HEADING) / ROW));
  let merged = 0;
  pen.fillStyle = "#f4f6f9";
  pen.fillRect(0, top, timeline.clientWidth, HEADING - 1);
  pen.fillStyle = "#1c2430";
  const gaps = thread.gaps.length ? `, ${counted(thread.gaps.length, "gap")} in red` : "";
  const title = `${thread.collapsed ? "\u25b8" : "\u25be"} ${thread.title}: ${countedAll(thread.counts, NOUNS[thread.source])}${gaps}`;
  pen.fillText(title, 8, top + 9);
  thread.titleWidth = title.length * pen.letterWidth;
  for (let lane = firstLane; lane < lastLane; lane++) {
    merged += drawLane(pen, thread, lane, top + HEADING + lane * ROW, scale);
    if (state.found) drawMatches(pen, thread, lane, top + HEADING + lane * ROW, scale);
  }
  drawAbsences(pen, thread, top, scale);
  drawGaps(pen, thread, top, scale);
  if (state.selected?.thread === thread && !thread.collapsed) {
    const { row } = state.selected;
    const [left, width] = pixelSpan(thread.start[row], thread.end[row], scale);
    if (thread.end[row] >= state.from) pen.strokeRect(left, top + HEADING + laneOf(thread, row) * ROW, width, ROW - 1);
  }
  return merged;
}

const laneOf = (thread, row) => lowerBound(thread.lanes, 0, thread.lanes.length, row + 1) - 1;

function drawRuler(pen, scale) {
  const power = 10 ** Math.floor(Math.log10(130 * scale));
  const step = Math.max(1, [1, 2, 5, 10].find(factor => factor * power >= 130 * scale) * power);
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, timeline.clientWidth, RULER);
  pen.fillStyle = "#586577";
  for (let at = Math.ceil((state.from + about.origin) / step) * step - about.origin; at < state.until; at += step) {
    pen.fillRect((at - state.from) / scale, 4, 1, RULER - 4);
    pen.fillText(positionText(at, step), (at - state.from) / scale + 4, RULER / 2);
  }
  if (about.trigger === null) return;
  const x = (about.trigger - state.from) / scale;
  pen.fillStyle = "#6a1fd0";
  pen.fillRect(x - 1, 0, 2, timeline.clientHeight);
  pen.fillRect(x - 56, 3, 56, RULER - 6);
  pen.fillStyle = "#fff";
  pen.fillText("trigger", x - 52, RULER / 2);
}

// Each counter is scaled to its own peak. Where it did not count, nothing is drawn.
function drawCounters(scale) {
  const pane = byId("counters");
  pane.style.height = `${about.counters.length * COUNTER_ROW}px`;
  const pen = beginDrawing(pane, about.counters.length * COUNTER_ROW);
  about.counters.forEach(({ title, levels }, index) => {
    const peak = Math.max(0, ...levels.map(([, , rate]) => rate)), bottom = (index + 1) * COUNTER_ROW - 1;
    pen.fillStyle = "#a9c8ee";
    for (const [from, until, rate] of levels.filter(([, until]) => until >= state.from)) {
      const [left, width] = pixelSpan(from, until, scale), height = 1 + Math.round((COUNTER_ROW - 4) * rate / (peak || 1));
      pen.fillRect(left, bottom - height, width, height);
    }
    pen.fillStyle = "#1c2430";
    pen.fillText(`${title}: ${levels.length ? `up to ${count(peak)}` : "not counted"}`, 8, bottom - COUNTER_ROW + 10);
  });
}

function drawTimeline() {
  const { threads } = state.model;
  byId("counters").hidden = !about.counters.length;
  if (about.counters.length) drawCounters(perPixel());
  const pen = beginDrawing(timeline, threads.reduce((sum, thread) => sum + threadHeight(thread), RULER));
  const scale = perPixel();
  const merged = {};
  let top = RULER - timeline.scrollTop;
  for (const thread of threads) {
    if (top < timeline.clientHeight && top + threadHeight(thread) > 0)
      addTo(merged, NOUNS[thread.source], drawThread(pen, thread, top, scale));
    top += threadHeight(thread);
  }
  drawRuler(pen, scale);
  byId("range").textContent = `${positionText(state.from, scale)} to ${positionText(state.until, scale)} (${lengthText(state.until - state.from)})`;
  byId("merged").textContent = Object.values(merged).some(Boolean)
    ? `Too narrow to draw: ${countedAll(merged)}. Zoom in to see all.` : "";
}

const flame = byId("flame");

function drawFlame() {
  const pen = beginDrawing(flame, (state.flame.depth + 1) * ROW + 4);
  const width = flame.clientWidth, pending = [], { sizes } = state.flame;
  let level = 0;
  state.boxes = [];
  const draw = (node, x, depth, size) => {
    const y = 2 + depth * ROW - flame.scrollTop;
    state.boxes.push({ node, x, y, size });
    if (y > -ROW) drawBox(pen, x, y, size, node.parent ? colorOf(node.name, node.flags) : "#dfe3e9", about.texts[node.name] ?? "all");
    return y < flame.clientHeight;
  };
  const callers = [];
  for (let node = state.focus.parent; node; node = node.parent) callers.push(node);
  for (const node of callers.reverse()) draw(node, 0, level++, width);
  for (pending.push([state.focus, 0, level, width]); pending.length;) {
    let [node, x, depth, size] = pending.pop();
    if (!draw(node, x, depth, size) || !node.children) continue;
    for (const child of [...node.children.values()].sort((a, b) => sizes[b.id] - sizes[a.id])) {
      const part = size * sizes[child.id] / sizes[node.id];
      if (!(part >= 0.5)) break;
      pending.push([child, x, depth + 1, part]);
      x += part;
    }
  }
}

function rebuildFlame() {
  const chosen = byId("flame-thread").value, { threads } = state.model;
  const taken = threads[chosen] ? [threads[chosen]] : threads.filter(({ source }) => source === (chosen || about.source));
  state.flame = buildFlame(state.model, taken, state.from, state.until);
  state.focus = state.model.paths[0];
  drawFlame();
  flame.scrollTop = (trunkHeight() - 2) * ROW;
}

// How many frames at the top hold nearly everything, and so say nothing.
function trunkHeight() {
  const { sizes } = state.flame, isTrunk = path => sizes[path.id] > 0.9 * sizes[0];
  let height = 0;
  for (let path = state.focus; path; path = [...path.children?.values() ?? []].find(isTrunk)) height++;
  return height;
}

// Give each thread the lanes that the range needs. While the range is moving they only grow.
function fitLanes(mayShrink) {
  const before = state.anchor ? threadTop(state.anchor) : 0;
  for (const thread of state.model.threads) {
    if (!thread.collapsed)
      thread.lanesInView = Math.max(lanesWithin(thread, state.from, state.until), mayShrink ? 0 : thread.lanesInView);
  }
  const shift = state.anchor ? threadTop(state.anchor) - before : 0;
  if (shift) drawTimeline(), timeline.scrollTop += shift;
}

function settle() {
  clearTimeout(flameTimer);
  fitLanes(true);
  drawTimeline();
  rebuildFlame();
}

let frameRequest = 0, flameTimer = 0;

function redraw() {
  frameRequest ||= requestAnimationFrame(() => {
    frameRequest = 0;
    drawTimeline();
  });
}

function setRange(from, until) {
  const margin = state.model.end / 100;
  const span = Math.min(Math.max(until - from, MIN_SPAN), Math.max(state.model.end + 2 * margin, MIN_SPAN));
  state.from = Math.max(-margin, Math.min((from + until - span) / 2, state.model.end + margin - span));
  state.until = state.from + span;
  fitLanes(false);
  redraw();
  clearTimeout(flameTimer);
  flameTimer = setTimeout(settle, 200);
}

function zoom(factor, around = (state.from + state.until) / 2) {
  if (factor < 1 && state.until - state.from <= MIN_SPAN) return;
  setRange(around + (state.from - around) * factor, around + (state.until - around) * factor);
}

function pan(distance) {
  setRange(state.from + distance, state.until + distance);
}

function threadTop(wanted) {
  const { threads } = state.model;
  return threads.slice(0, threads.indexOf(wanted)).reduce((sum, thread) => sum + threadHeight(thread), RULER);
}

// What is under the pointer: a thread, and in it a call or a gap or its heading.
function hitTimeline(event) {
  const scale = perPixel(), at = state.from + event.offsetX * scale;
  let y = event.offsetY + timeline.scrollTop - RULER;
  for (const thread of event.offsetY < RULER ? [] : state.model.threads) {
    if (y < threadHeight(thread)) {
      const lane = Math.floor((y - HEADING) / ROW), limit = thread.lanes[lane + 1];
      const gap = thread.gaps.find(({ start, end }) => start <= at + 2 * scale && end >= at - 2 * scale);
      if (lane < 0) return y > HEADING - 7 && gap ? { thread, gap } : { thread, heading: true };
      const row = lane < thread.lanesInView ? lowerBound(thread.end, thread.lanes[lane], limit, at - scale) : -1;
      return row >= 0 && row < limit && thread.start[row] <= at + scale ? { thread, row } : { thread, gap };
    }
    y -= threadHeight(thread);
  }
  return {};
}

function describe({ thread, row, gap }) {
  if (gap) return `${gap.text} from ${positionText(gap.start)}, for ${lengthText(gap.end - gap.start)}`;
  if (row === undefined) return "";
  const measure = thread.instructions[row], length = lengthText(thread.end[row] - thread.start[row]);
  if (thread.source === "stacks")
    return `${about.texts[thread.name[row]]}: on the stack at ${positionText(thread.end[row])}`;
  const parts = [thread.flags[row] & FROM_STACK ? "entered before the trace" : `from ${positionText(thread.start[row])}`];
  if (thread.source !== "waits") parts.push(`${count(measure)} ${thread.source === "samples" ? "samples" : "instructions"}`);
  else parts.push(measure ? `waiting until tid ${measure} woke it` : "waiting");
  if (about.isTime) parts.unshift(thread.flags[row] & FROM_STACK ? `at least ${length}` : length);
  if (thread.offCpu[row]) parts.push(`${lengthText(thread.offCpu[row])} off the CPU`);
  parts.push(...about.flags.filter((name, bit) => thread.flags[row] & 1 << bit));
  return `${about.texts[thread.name[row]]}: ${parts.join(", ")}`;
}

function select(hit) {
  const callers = [], { thread } = hit;
  state.selected = hit.row === undefined ? null : hit;
  for (let row = state.selected ? thread.parent[hit.row] : -1; row >= 0 && callers.length < 32; row = thread.parent[row])
    callers.push(about.texts[thread.name[row]]);
  byId("details").textContent = describe(hit) + (state.selected ? `\nin ${[...callers, thread.title].join(" < ")}` : "");
  redraw();
}

function fit({ thread, row }) {
  const margin = (thread.end[row] - thread.start[row]) / 20;
  thread.collapsed = false;
  state.anchor = thread;
  setRange(thread.start[row] - margin, thread.end[row] + margin);
  settle();
  const y = threadTop(thread) + HEADING + laneOf(thread, row) * ROW;
  if (y < timeline.scrollTop + RULER || y > timeline.scrollTop + timeline.clientHeight - 4 * ROW)
    timeline.scrollTop = y - timeline.clientHeight / 3;
}

function showTip(event, text) {
  const tip = byId("tip");
  tip.textContent = text;
  tip.style.display = text ? "block" : "none";
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

function listenToTimeline() {
  const canvas = timeline.querySelector("canvas");
  let dragged = 0;
  canvas.addEventListener("wheel", event => {
    if (event.shiftKey) return;
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX * perPixel());
    else zoom(1.003 ** (event.deltaY * (event.deltaMode ? 30 : 1)), state.from + event.offsetX * perPixel());
  }, { passive: false });
  canvas.onpointerdown = event => {
    dragged = 0;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = event => {
    const hit = hitTimeline(event);
    state.anchor = hit.thread;
    showTip(event, event.buttons ? "" : describe(hit));
    if (!event.buttons) return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    timeline.scrollTop -= event.movementY;
    pan(-event.movementX * perPixel());
  };
  canvas.onclick = event => {
    const hit = hitTimeline(event);
    if (dragged > 4) return;
    if (hit.heading) hit.thread.collapsed = !hit.thread.collapsed, fitLanes(true);
    select(hit);
  };
  canvas.ondblclick = () => state.selected && fit(state.selected);
  canvas.onpointerleave = event => showTip(event, "");
  timeline.onscroll = redraw;
}

function listenToFlame() {
  const canvas = flame.querySelector("canvas");
  const hit = ({ offsetX, offsetY }) =>
    state.boxes.find(({ x, y, size }) => offsetX >= x && offsetX < x + size && offsetY >= y && offsetY < y + ROW)?.node;
  const text = node => node?.parent
    ? `${about.texts[node.name]}: ${lengthText(state.flame.sizes[node.id])}`
      + `${state.flame.calls[node.id] ? ` in ${counted(state.flame.calls[node.id], state.flame.noun)}` : ""}, `
      + `${(100 * state.flame.sizes[node.id] / state.flame.sizes[0]).toFixed(1)}%`
    : "";
  canvas.onpointermove = event => showTip(event, text(hit(event)));
  canvas.onpointerleave = event => showTip(event, "");
  canvas.onclick = event => {
    state.focus = hit(event) ?? state.model.paths[0];
    byId("details").textContent = text(state.focus);
    drawFlame();
  };
  flame.onscroll = drawFlame;
  byId("flame-thread").onchange = rebuildFlame;
}

function runSearch() {
  const query = byId("search").value.trim();
  state.found = query ? search(state.model, query) : null;
  state.visited = 0;
  byId("matches").textContent = query
    ? countedAll(state.found.counts, CALL) + (state.model.hidesKernel && !state.found.slowest.length ? " outside the kernel" : "") : "";
  redraw();
  drawFlame();
}

function visitSlowest() {
  const matches = state.found?.slowest ?? [];
  if (!matches.length) return;
  const hit = matches[state.visited++ % matches.length];
  select(hit);
  fit(hit);
}

function listenToControls() {
  const step = () => (state.until - state.from) / 5;
  const keys = {
    w: () => zoom(0.5), s: () => zoom(2), a: () => pan(-step()), d: () => pan(step()), "/": () => byId("search").focus(),
  };
  byId("search").oninput = runSearch;
  byId("search").onkeydown = event => event.key === "Enter" && visitSlowest() || undefined;
  byId("slowest").onclick = visitSlowest;
  byId("zoom-in").onclick = keys.w;
  byId("zoom-out").onclick = keys.s;
  byId("reset").onclick = () => setRange(-state.model.end, 2 * state.model.end);
  byId("to-trigger").hidden = about.trigger === null;
  byId("to-trigger").onclick = () => setRange(about.trigger - step() * 0.9, about.trigger + step() * 0.1);
  onkeydown = event => {
    if (event.target.matches("#search, select") || event.ctrlKey || event.metaKey || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  };
  onresize = () => (redraw(), drawFlame());
}

function introduce() {
  const { model } = state;
  const known = [
    about.rule && `${about.rule}: ${about.reason ?? "no reason given"}`, countedAll(model.counts, CALL),
    about.host, about.wallTime,
  ];
  const leftOut = about.leftOut
    && `${counted(about.leftOut, CALL)} shorter than ${lengthText(about.minLength)} are left out of this page. `
    + "Export a part, with --since, --until or --tid, to see them.";
  document.title = byId("title").textContent = `Backtrail ${about.name}`;
  byId("subtitle").textContent = byId("subtitle").title = known.filter(Boolean).join(" \u00b7 ");
  byId("notice").textContent = [leftOut, about.caveat].filter(Boolean).join(" ");
  byId("kernel-choice").hidden = !model.hidesKernel && !about.startsWithKernel;
  for (const source of new Set(about.threads.map(thread => thread.source)))
    if (source !== about.source) byId("flame-thread").add(new Option(`All threads, ${source}`, source));
  about.threads.forEach(({ title }, index) => byId("flame-thread").add(new Option(title, index)));
}

function switchKernel(bytes) {
  const earlier = state.model.threads;
  state.model = loadModel(bytes, byId("kernel").checked);
  state.model.threads.forEach((thread, index) => thread.collapsed = earlier[index].collapsed);
  state.selected = state.anchor = null;
  state.found &&= search(state.model, byId("search").value.trim());
  settle();
  runSearch();
}

// The page opens on the triggering thread's part of the trace, or else on all of it.
function showStart() {
  const [first] = state.model.threads, { end } = state.model;
  const earliest = state.model.threads.reduce((least, thread) => Math.min(least, thread.start[0] ?? end), end);
  const from = about.startsWithTriggering && first.depth ? first.start[0] : about.counters.length ? earliest : 0;
  byId("flame-thread").value = about.startsWithTriggering || !state.model.counts[CALL] ? "0" : "";
  setRange(from - (end - from) / 100, end + (end - from) / 100);
  settle();
}

unpack().then(bytes => {
  byId("kernel").checked = about.startsWithKernel;
  byId("kernel").onchange = () => switchKernel(bytes);
  state.model = loadModel(bytes, about.startsWithKernel);
  introduce();
  listenToTimeline();
  listenToFlame();
  listenToControls();
  showStart();
  document.body.dataset.ready = "yes";
}).catch(error => {
  byId("notice").textContent = `The calls could not be read: ${error}`;
});
