// Which part of the timeline is in view. Tracks have the height that the range needs, so when it
// changes one of them, the anchor, is held still.
const RULER = 22, HEADING = 22, PADDING = 6, MIN_SPAN = 8, PAUSE_MS = 150;
const timeline = byId("timeline");
const place = {
  pointerY: null, // on the canvas, while the pointer is there
  lastUsed: null, // the track that was last zoomed or chosen in
  pause: 0, // the timer that runs while the view is moving
};

const spanInView = () => state.until - state.from;
const perPixel = () => spanInView() / timeline.clientWidth;
const heightOf = track => HEADING + (track.collapsed ? 0 : track.lanesInView * ROW + PADDING);
const trackAt = y => tracks.findLast(track => track.top <= y + timeline.scrollTop) ?? tracks[0];
const isInView = track => track.top < timeline.scrollTop + timeline.clientHeight
  && track.top + heightOf(track) > timeline.scrollTop + RULER;

// There is room for even the last track to be at the top.
function layOut() {
  let top = RULER;
  for (const track of tracks) track.top = top, top += heightOf(track);
  setPaneHeight(timeline, top + timeline.clientHeight - RULER - HEADING);
}

function anchorTrack() {
  if (place.pointerY !== null) return trackAt(place.pointerY);
  if (place.lastUsed && isInView(place.lastUsed)) return place.lastUsed;
  return trackAt(timeline.scrollTop ? timeline.clientHeight / 2 : 0);
}

// While the range is moving tracks only grow. Those above the anchor shrink no further than
// scrolling can make up for, and the anchor not away from the pointer.
function fitLanes(mayShrink) {
  const anchor = anchorTrack(), { scrollTop } = timeline, anchorTop = anchor.top;
  let spare = scrollTop;
  for (const track of tracks.filter(({ collapsed }) => !collapsed)) {
    const had = track.lanesInView;
    let least = mayShrink ? 0 : had;
    if (track.index < anchor.index) least = Math.max(least, had - Math.floor(spare / ROW));
    if (track === anchor && place.pointerY !== null)
      least = Math.max(least, Math.min(had, Math.ceil((scrollTop + place.pointerY + 1 - anchorTop - HEADING) / ROW)));
    track.lanesInView = Math.max(lanesWithin(track, state.from, state.until), least);
    spare += (track.lanesInView - had) * ROW;
  }
  layOut();
  const lastInView = anchor.top + Math.max(0, heightOf(anchor) - HEADING - 3 * ROW) - RULER;
  timeline.scrollTop = Math.min(scrollTop + anchor.top - anchorTop, place.pointerY === null ? lastInView : Infinity);
}

function clampRange(from, until) {
  const margin = model.end / 100;
  const span = Math.min(Math.max(until - from, MIN_SPAN), Math.max(model.end + 2 * margin, MIN_SPAN));
  state.from = Math.max(-margin, Math.min((from + until - span) / 2, model.end + margin - span));
  state.until = state.from + span;
  state.fitted = null;
}

// Bring all that follows from the view up to date, which is too slow for each step of a movement.
function settle() {
  clearTimeout(place.pause);
  timeline.removeAttribute("aria-busy");
  fitLanes(true);
  drawTimeline();
  updateFlame();
  saveAddress();
}

function settleSoon() {
  redraw();
  timeline.setAttribute("aria-busy", "true");
  clearTimeout(place.pause);
  place.pause = setTimeout(settle, PAUSE_MS);
}

function moveRange(from, until) {
  place.lastUsed = anchorTrack();
  clampRange(from, until);
  fitLanes(false);
  settleSoon();
}

function zoom(factor, around = (state.from + state.until) / 2) {
  if (factor < 1 && spanInView() <= MIN_SPAN) return;
  moveRange(around + (state.from - around) * factor, around + (state.until - around) * factor);
}

const pan = distance => moveRange(state.from + distance, state.until + distance);

// With nothing held still: the same range always gives the same picture.
function jumpTo(from, until, track, offset) {
  clampRange(from, until);
  for (const each of tracks) each.lanesInView = lanesWithin(each, state.from, state.until);
  layOut();
  place.lastUsed = track;
  timeline.scrollTop = track.top - RULER + Math.max(0, Math.min(offset, heightOf(track) - HEADING));
}

// A track's heading stays at the top of the view, and so covers a lane there.
function revealLane(track, lane) {
  track.collapsed = false;
  place.lastUsed = track;
  fitLanes(true);
  const y = track.top + HEADING + lane * ROW - timeline.scrollTop, room = timeline.clientHeight;
  if (y < RULER + HEADING || y > room - 2 * ROW)
    timeline.scrollTop = Math.max(track.top - RULER, track.top + HEADING + lane * ROW - room / 2);
}

function fit(call) {
  const { track, row } = call, margin = lengthOf(call) / 20;
  clampRange(track.start[row] - margin, track.end[row] + margin);
  state.fitted = call;
  byId("flame-thread").value = track.index;
  revealLane(track, laneOf(call));
}

// The range stays, if the call can be seen in it.
function reveal(call) {
  const { track, row } = call;
  if (Math.min(track.end[row], state.until) - Math.max(track.start[row], state.from) < 3 * perPixel()) fit(call);
  else revealLane(track, laneOf(call));
}

const extentOf = track => track.depth ? [track.start[0], track.end[track.lanes[1] - 1]] : [0, model.end];

function revealGap({ track, start, end }) {
  const [from, until] = track ? extentOf(track) : [0, 0], first = start ?? end, last = end ?? start;
  if (first === null) return;
  const margin = Math.max(2 * (last - first), (until - from) / 100) || spanInView() / 2;
  clampRange(first - margin, last + margin);
  if (!track) return;
  byId("flame-thread").value = track.index;
  revealLane(track, 0);
}

// The innermost, or null. A track may end sooner, as a trace without the kernel does at a fault.
function callAtTrigger(track) {
  const position = Math.min(about.trigger, extentOf(track)[1]), lane = lanesWithin(track, position, position) - 1;
  return lane < 0 ? null : { track, row: rowsWithin(track, lane, position, position)[1] - 1 };
}

// Three times the age of the oldest call at the trigger whose entry was traced, to show what led up to it.
function startOfLastCalls(track) {
  const [from] = extentOf(track), { trigger } = about;
  let entered = null;
  for (let call = callAtTrigger(track); call; call = callerOf(call))
    if (!(track.flags[call.row] & NO_ENTRY)) entered = track.start[call.row];
  return entered === null ? from : Math.max(from, trigger - Math.max(3 * (trigger - entered), (trigger - from) / 1000));
}

// What the answer is about; else the subject's last calls, or all that is known of it; else everything.
function incidentRange() {
  const [first] = tracks, [from, until] = extentOf(first), { trigger, incidentFrom, incidentUntil } = about;
  if (incidentFrom !== null && incidentFrom < model.end && (incidentUntil ?? 1) > 0)
    return [Math.max(incidentFrom, 0), Math.min(incidentUntil ?? trigger ?? model.end, model.end)];
  if (!first.isSubject) {
    const earliest = tracks.reduce((least, track) => Math.min(least, extentOf(track)[0]), model.end);
    return [about.counters.length ? earliest : 0, model.end];
  }
  if (trigger === null || trigger <= from) return [Math.min(from, trigger ?? from), until];
  const start = first.source === "trace" ? startOfLastCalls(first) : from;
  return [start, Math.max(trigger, Math.min(until, trigger + (trigger - start) / 4))];
}

// Of the subject's tracks, the most exact that shows a fair part of the range.
function fullestTrack() {
  const own = tracks.filter(track => track.thread === tracks[0].thread && track.depth);
  const shown = own.map(track => {
    let sum = 0;
    for (let [row, last] = rowsWithin(track, 0, state.from, state.until); row < last; row++) sum += lengthInView(track, row);
    return sum;
  });
  return own[shown.findIndex(sum => sum >= Math.max(...shown) / 2)] ?? tracks[0];
}

const lengthInView = (track, row) => Math.min(track.end[row], state.until) - Math.max(track.start[row], state.from);

function showIncident() {
  const [from, until] = incidentRange(), margin = (until - from) / 50, [first] = tracks;
  for (const track of tracks) if (track.thread === first.thread) track.collapsed = false;
  clampRange(from - margin, until + margin);
  const track = first.isSubject ? fullestTrack() : first;
  const inner = first.isSubject && about.trigger !== null && callAtTrigger(track);
  jumpTo(state.from, state.until, first, 0);
  const bottom = track.top + HEADING + (inner ? laneOf(inner) + 2 : Math.min(track.lanesInView, 8)) * ROW;
  timeline.scrollTop = bottom - timeline.clientHeight;
  place.lastUsed = track;
  byId("flame-thread").value = first.isSubject || !model.counts[NOUNS[about.source]] ? track.index : "";
}

