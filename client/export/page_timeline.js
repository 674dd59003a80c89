// Drawing the timeline, and finding what is drawn where. A frame costs what is on the screen, not
// what is in the session.
const COUNTER_ROW = 34, MARK_WIDTH = 3, GAP_STRIP = 6;
let frameRequest = 0, drawnScrollTop = 0;

function pixelSpan(start, end, scale) {
  const left = Math.max(Math.floor((start - state.from) / scale), 0);
  return [left, Math.max(Math.min(Math.floor((end - state.from) / scale), 1e5) - left, 1)];
}

// Paints boxes from left to right, and those of one colour that touch as one, since a lane may have
// one for every pixel.
function stripOf(pen, y) {
  let from = 0, until = 0, pending = null;
  const flush = () => pending && paint(pen, pending, from, y, until - from, ROW - 1);
  const add = (left, width, color) => {
    if (color !== pending || left > until) flush(), from = left, pending = color;
    until = left + width;
  };
  return { add, flush };
}

// Returns how many calls in view were not drawn by themselves.
function drawLane(pen, track, lane, y, scale) {
  const strip = stripOf(pen, y);
  let merged = 0;
  for (let [row, last] = rowsWithin(track, lane, state.from, state.until); row < last;) {
    const [left, width] = pixelSpan(track.start[row], track.end[row], scale), name = track.name[row];
    const label = about.texts[name], color = colorOf(name, track.flags[row], state.marks && isMarked(state.marks, track, row));
    if (width > 3) drawBox(pen, left, y, width, color, label);
    else strip.add(left, width, color);
    if (track.source === "stacks" && width < 200) write(pen, FAINT, label, left - 4 - pen.measureText(label).width, y + ROW / 2);
    const next = lowerBound(track.end, row + 1, last, state.from + (left + width) * scale);
    merged += next - row - 1;
    row = next;
  }
  strip.flush();
  return merged;
}

// The marked rows of a lane that reach into a range, as indexes into the track's marks.
function marksWithin(track, lane, from, until) {
  const rows = state.marks.rows[track.index];
  return rowsWithin(track, lane, from, until).map(row => lowerBound(rows, 0, rows.length, row));
}

// Marks are drawn again on top, so that one narrower than a pixel still shows.
function drawMarks(pen, track, lane, y, scale) {
  const rows = state.marks.rows[track.index], strip = stripOf(pen, y);
  for (let [index, last] = marksWithin(track, lane, state.from, state.until); index < last;) {
    const row = rows[index], [left, width] = pixelSpan(track.start[row], track.end[row], scale);
    if (width < MARK_WIDTH) strip.add(left, MARK_WIDTH, MARKED);
    const beyond = state.from + (left + Math.max(width, MARK_WIDTH)) * scale;
    index = lowerBound(rows, index + 1, last, lowerBound(track.end, row + 1, track.lanes[lane + 1], beyond));
  }
  strip.flush();
}

function drawGap(pen, gap, top, bottom, scale) {
  const [left, width] = pixelSpan(gap.start ?? -Infinity, gap.end ?? Infinity, scale);
  if (bottom > top) paint(pen, `rgba(214, 40, 40, ${width < MARK_WIDTH ? 0.5 : 0.16})`, left, top, Math.max(width, 2), bottom - top);
  paint(pen, gap.track || gap === state.gap ? RED : "#eda3a3", left, top - GAP_STRIP, Math.max(width, GAP_STRIP), GAP_STRIP - 1);
  if (gap === state.gap) pen.strokeRect(left - 2, top - GAP_STRIP - 2, Math.max(width, GAP_STRIP) + 4, bottom - top + GAP_STRIP + 2);
  return left + width;
}

const isGapWithin = (gap, from, until) =>
  (gap.start ?? gap.end) !== null && (gap.end ?? Infinity) >= from && (gap.start ?? -Infinity) <= until;

function drawGaps(pen, track, top, bottom, scale) {
  const { gaps, gapReach } = track;
  for (let i = lowerBound(gapReach, 0, gaps.length, state.from); i < gaps.length && gaps[i].start <= state.until;)
    i = lowerBound(gapReach, i + 1, gaps.length, state.from + (drawGap(pen, gaps[i], top, bottom, scale) + 1) * scale);
  if (state.gap?.track === track && isGapWithin(state.gap, state.from, state.until)) drawGap(pen, state.gap, top, bottom, scale);
}

function drawAbsences(pen, track, top, bottom, scale) {
  const { start, end } = track.absences;
  for (let i = lowerBound(end, 0, end.length, state.from); i < end.length && start[i] < state.until;) {
    const [left, width] = pixelSpan(start[i], end[i], scale), visible = Math.min(width, pen.width - left);
    if (end[i] - start[i] >= scale) {
      pen.globalCompositeOperation = "saturation";
      paint(pen, "rgba(128, 128, 128, 0.7)", left, top, visible, bottom - top);
      pen.globalCompositeOperation = "source-over";
      paint(pen, "#8793a5", left, top - 4, width, 3);
    }
    if (visible > 120 && left + visible > track.titleWidth + 120)
      write(pen, FAINT, "off the CPU", left + visible - 12 * pen.letterWidth, top - HEADING + 9);
    i = lowerBound(end, i + 1, end.length, state.from + (left + width) * scale);
  }
}

// It stays at the top of the view for as long as some of its track is there.
const headingTop = track =>
  Math.min(Math.max(track.top - timeline.scrollTop, RULER), track.top + heightOf(track) - HEADING - timeline.scrollTop);

function drawHeading(pen, track, top) {
  const marked = state.marks?.rows[track.index].length;
  const facts = [
    countedAll(track.counts, NOUNS[track.source]), track.folded && `${count(track.folded)} more in the kernel`,
    track.gaps.length && `${counted(track.gaps.length, "gap")} in red`, marked && `${count(marked)} marked`,
  ];
  const title = `${track.collapsed ? "\u25b8" : "\u25be"} ${track.title}: ${facts.filter(Boolean).join(", ")}`;
  const role = track.isSubject && about.triggeringThread ? "  the triggering thread" : "";
  paint(pen, track.isSubject ? "#efe8fb" : "#f4f6f9", 0, top, pen.width, HEADING - 1);
  write(pen, INK, title, 8, top + 9);
  write(pen, VIOLET, role, 8 + pen.measureText(title).width, top + 9);
  track.titleWidth = pen.measureText(title + role).width;
}

function drawTrack(pen, track, scale) {
  const top = track.top - timeline.scrollTop + HEADING, bottom = Math.min(top - HEADING + heightOf(track), pen.height);
  const lastLane = track.collapsed ? 0 : Math.min(track.lanesInView, track.depth, Math.ceil((pen.height - top) / ROW));
  const heading = headingTop(track);
  let merged = 0;
  for (let lane = Math.max(0, Math.floor(-top / ROW)); lane < lastLane; lane++) {
    merged += drawLane(pen, track, lane, top + lane * ROW, scale);
    if (state.marks) drawMarks(pen, track, lane, top + lane * ROW, scale);
  }
  if (state.selected?.track === track && !track.collapsed && lengthInView(track, state.selected.row) >= 0) {
    const { row } = state.selected, [left, width] = pixelSpan(track.start[row], track.end[row], scale);
    pen.strokeRect(left, top + laneOf(state.selected) * ROW, width, ROW - 1);
  }
  drawHeading(pen, track, heading);
  drawAbsences(pen, track, heading + HEADING, bottom, scale);
  drawGaps(pen, track, heading + HEADING, bottom, scale);
  return merged;
}

// The gaps of whole CPUs are marked along it.
function drawRuler(pen, scale) {
  const power = 10 ** Math.floor(Math.log10(130 * scale));
  const step = Math.max(1, [1, 2, 5, 10].find(factor => factor * power >= 130 * scale) * power);
  paint(pen, "#fff", 0, 0, pen.width, RULER);
  for (const gap of about.cpuGaps) if (isGapWithin(gap, state.from, state.until)) drawGap(pen, gap, RULER, RULER, scale);
  for (let at = Math.ceil((state.from + about.origin) / step) * step - about.origin; at < state.until; at += step) {
    paint(pen, FAINT, (at - state.from) / scale, 2, 1, RULER - 2);
    write(pen, FAINT, positionText(at, step), (at - state.from) / scale + 4, 9);
  }
  if (about.trigger === null) return;
  const x = (about.trigger - state.from) / scale;
  paint(pen, VIOLET, x - 1, 0, 2, pen.height);
  paint(pen, VIOLET, x - 56, 1, 56, 15);
  write(pen, "#fff", "trigger", x - 52, 9);
}

// Each counter is scaled to its own peak. Where it did not count, nothing is drawn.
function drawCounters(scale) {
  const pane = byId("counters"), pen = beginDrawing(pane);
  about.counters.forEach(({ title, levels }, index) => {
    const peak = levels.reduce((most, [, , rate]) => Math.max(most, rate), 0);
    const bottom = (index + 1) * COUNTER_ROW - 1 - pane.scrollTop;
    for (const [from, until, rate] of levels.filter(([, until]) => until >= state.from)) {
      const [left, width] = pixelSpan(from, until, scale), height = 1 + Math.round((COUNTER_ROW - 4) * rate / (peak || 1));
      paint(pen, "#a9c8ee", left, bottom - height, width, height);
    }
    write(pen, INK, `${title}: ${levels.length ? `up to ${count(peak)}` : "not counted"}`, 8, bottom - COUNTER_ROW + 10);
  });
}

function drawTimeline() {
  const pen = beginDrawing(timeline), scale = perPixel(), merged = {};
  drawnScrollTop = timeline.scrollTop;
  if (about.counters.length) drawCounters(scale);
  for (const track of tracks.filter(isInView)) addTo(merged, NOUNS[track.source], drawTrack(pen, track, scale));
  drawRuler(pen, scale);
  byId("range").textContent = `${positionText(state.from, scale)} to ${positionText(state.until, scale)} (${lengthText(spanInView())})`;
  byId("merged").textContent = Object.values(merged).some(Boolean) ? `Too narrow to draw: ${countedAll(merged)}` : "";
}

function redraw() {
  frameRequest ||= requestAnimationFrame(() => {
    frameRequest = 0;
    drawTimeline();
  });
}

// Of the rows that `rowAt` gives for a run of indexes, the one drawn nearest to the pixel, and of
// those the slowest.
function nearestRow(track, [index, last], rowAt, x, leastWidth) {
  const scale = perPixel();
  let best = null;
  for (; index < last; index++) {
    const row = rowAt(index), [left, width] = pixelSpan(track.start[row], track.end[row], scale);
    const distance = Math.max(0, left - x, x - (left + Math.max(width, leastWidth) - 1));
    const length = track.end[row] - track.start[row];
    if (distance <= 1 && (!best || (distance - best.distance || best.length - length) < 0)) best = { row, distance, length };
  }
  return best && { track, row: best.row };
}

// A mark is drawn wider than its call, over its neighbours, and so is found before them.
function callDrawnAt(track, lane, x) {
  const at = pixels => state.from + (x + pixels) * perPixel();
  const rows = state.marks?.rows[track.index];
  return rows && nearestRow(track, marksWithin(track, lane, at(-MARK_WIDTH - 1), at(2)), index => rows[index], x, MARK_WIDTH)
    || nearestRow(track, rowsWithin(track, lane, at(-1), at(2)), row => row, x, 1);
}

// What is at a point of the canvas: a track, and in it a call, a gap or its heading.
function hitTimeline(x, y) {
  const at = state.from + x * perPixel(), track = trackAt(y);
  const gapIn = gaps => gaps.find(gap => isGapWithin(gap, at, at))
    ?? gaps.find(gap => isGapWithin(gap, at - GAP_STRIP * perPixel(), at + 2 * perPixel()));
  if (y < RULER) return y >= RULER - GAP_STRIP - 2 ? { gap: gapIn(about.cpuGaps) } : {};
  if (y + timeline.scrollTop >= track.top + heightOf(track)) return {};
  const belowHeading = y - headingTop(track) - HEADING, gap = gapIn(track.gaps);
  if (belowHeading < 0) return gap && belowHeading >= -GAP_STRIP - 2 ? { track, gap } : { track, isHeading: true };
  const lane = Math.floor((y + timeline.scrollTop - track.top - HEADING) / ROW);
  const call = lane < Math.min(track.lanesInView, track.depth) && callDrawnAt(track, lane, Math.floor(x));
  return call ? { track, call } : { track, gap };
}

