// The pointer, the keys and the controls.

const settling = act => event => void (act(event), settle());
const stepOf = event => event.shiftKey ? -1 : 1;
const pointIn = event => {
  const { left, top } = event.currentTarget.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
};

function tipOf({ track, call, gap }) {
  const what = call ? `${nameOf(call)}: ${measuresText(call)}` : gap?.text;
  return [what, track?.title].filter(Boolean).join("\n");
}

// Browsers report Shift and the wheel as a movement sideways.
function turnWheel(event) {
  const [x, y] = pointIn(event), unit = [1, 30, timeline.clientHeight][event.deltaMode];
  event.preventDefault();
  hideTip();
  place.pointerY = y;
  if (event.shiftKey) timeline.scrollTop += (event.deltaY || event.deltaX) * unit, settleSoon();
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX * unit * perPixel());
  else zoom(1.003 ** (event.deltaY * unit), state.from + x * perPixel());
}

function clickTimeline({ track, call, gap, isHeading }) {
  place.lastUsed = track ?? place.lastUsed;
  if (gap) return selectGap(gap);
  if (!isHeading) return selectCall(call ?? null);
  track.collapsed = !track.collapsed;
  layOut();
  timeline.scrollTop = Math.min(timeline.scrollTop, track.top - RULER);
}

function listenToTimeline() {
  const canvas = timeline.querySelector("canvas"), CLICK_SLACK = 4;
  let last = null, dragged = 0;
  canvas.addEventListener("wheel", turnWheel, { passive: false });
  canvas.onpointerdown = event => {
    [last, dragged] = [pointIn(event), 0];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = event => {
    const [x, y] = pointIn(event);
    place.pointerY = y;
    showTip(event, event.buttons ? "" : tipOf(hitTimeline(x, y)));
    if (!event.buttons || !last) return;
    dragged = Math.max(dragged, Math.abs(x - last[0]) + Math.abs(y - last[1]));
    if (dragged <= CLICK_SLACK) return;
    timeline.scrollTop -= y - last[1];
    if (x !== last[0]) pan((last[0] - x) * perPixel());
    last = [x, y];
  };
  canvas.onpointerup = () => last = null;
  canvas.onclick = settling(event => dragged <= CLICK_SLACK && clickTimeline(hitTimeline(...pointIn(event))));
  canvas.ondblclick = settling(() => state.selected && fit(state.selected));
  canvas.onpointerleave = () => {
    place.pointerY = null;
    hideTip();
  };
  timeline.onscroll = () => timeline.scrollTop !== drawnScrollTop && settleSoon();
  byId("counters").onscroll = redraw;
}

function listenToFlame() {
  const canvas = flamePane.querySelector("canvas");
  canvas.onpointermove = event => showTip(event, frameText(hitFlame(...pointIn(event))));
  canvas.onpointerleave = hideTip;
  canvas.onclick = settling(event => chooseFrame(hitFlame(...pointIn(event))));
  flamePane.onscroll = drawFlame;
  byId("flame-thread").onchange = settling(() => state.fitted = null);
}

// Rows are numbered anew, so what is chosen is found again. A frame's marks are of the old paths.
function switchKernel() {
  const [selected, fitted] = [state.selected, state.fitted].map(serialOf), { gap } = state;
  loadModel(byId("kernel").checked);
  state.fitted = callWithSerial(fitted);
  runSearch();
  if (gap) selectGap(model.gaps[gap.index]);
  else selectCall(callWithSerial(selected));
}

// The pointer may rest on another track, which must not be held still.
function backToIncident() {
  place.pointerY = null;
  showIncident();
}

const moveSelection = find => () => state.selected && goToCall(find(state.selected));
// These may be held down, so the rest of the page follows after a pause.
const MOVES = {
  w: () => zoom(0.5), s: () => zoom(2), a: () => pan(-spanInView() / 5), d: () => pan(spanInView() / 5),
};
const COMMANDS = {
  arrowup: moveSelection(callerOf), arrowdown: moveSelection(slowestCalleeOf),
  arrowleft: moveSelection(call => siblingOf(call, -1)), arrowright: moveSelection(call => siblingOf(call, 1)),
  f: () => state.selected && fit(state.selected), g: event => visitGap(stepOf(event)), t: backToIncident,
  k: () => byId("kernel-choice").hidden || byId("kernel").click(), "/": () => byId("search").select(),
  enter: event => visitSlowest(stepOf(event)), escape: clearMarks,
};

// Does the element that has the focus have a use of its own for the key?
function keepsKey(target, key) {
  if (target.matches("#search")) return !["enter", "escape", "arrowup", "arrowdown"].includes(key);
  if (target.matches("select, #answer") && key.startsWith("arrow")) return true;
  return target.matches("button, select") && key === "enter" || key.startsWith("arrow") && !state.selected;
}

function pressKey(event) {
  const key = event.key.toLowerCase();
  hideTip();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || keepsKey(event.target, key)) return;
  if (Object.hasOwn(MOVES, key)) MOVES[key]();
  else if (Object.hasOwn(COMMANDS, key)) COMMANDS[key](event), event.repeat ? settleSoon() : settle();
  else return;
  if (key !== "enter") byId("search")[key === "/" ? "focus" : "blur"]();
  event.preventDefault();
}

function sizeAnswer(isWhole, isHidden) {
  byId("answer").classList.toggle("whole", isWhole);
  byId("answer").hidden = byId("answer-more").hidden = isHidden;
  byId("answer-more").textContent = isWhole ? "Less" : "More";
  byId("answer-hide").textContent = isHidden ? "Show" : "Hide";
}

function listenToControls() {
  const clicks = {
    slowest: COMMANDS.enter, "next-gap": COMMANDS.g, "zoom-in": MOVES.w, "zoom-out": MOVES.s,
    "to-trigger": backToIncident, reset: () => clampRange(-model.end, 2 * model.end),
    "answer-more": () => sizeAnswer(!byId("answer").classList.contains("whole"), false),
    "answer-hide": () => sizeAnswer(false, !byId("answer").hidden),
  };
  for (const id in clicks) byId(id).onclick = settling(clicks[id]);
  byId("search").oninput = settling(runSearch);
  byId("kernel").onchange = settling(switchKernel);
  onkeydown = pressKey;
  onresize = settleSoon;
}

