// The calls in memory. A track is what one source tells of one thread; only the rows of trace are
// real calls. It has a lane for each depth, and the calls of a lane do not overlap, so any position
// is found by binary search. A call is { track, row }.
"use strict";

const about = JSON.parse(document.getElementById("about").textContent);
const [TRACK, ENTER, LEAVE, GAP, OFF_CPU] = [0, 1, 2, 3, 4];
const {
  kernel: KERNEL, exception: EXCEPTION, "from-stack": FROM_STACK, "no-code": NO_CODE, "no-entry": NO_ENTRY,
  "no-exit": NO_EXIT, cut: CUT,
} = about.flagBits;
const OPEN_TRACKS = 8;
// Samples tell where a thread was, and not how often it went there. Rows of two kinds are never added up.
const NOUNS = { trace: "call", samples: "span", waits: "wait frame", stacks: "stack frame" };
const nounOf = (track, flags) => NOUNS[flags & FROM_STACK ? "stacks" : track.source];
const addTo = (tally, noun, number = 1) => tally[noun] = (tally[noun] ?? 0) + number;

const tracks = about.tracks.map((track, index) => ({
  ...track, index, collapsed: index >= OPEN_TRACKS, lanesInView: 0, top: 0,
}));
// The rest is filled in by loadModel(). `end` is the last position of the axis.
const model = { bytes: null, paths: [], gaps: [], end: 1, counts: {}, hiddenNames: new Set() };

async function unpack() {
  const element = document.getElementById("calls");
  const text = atob(element.textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  element.remove();
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  model.bytes = new Uint8Array(await new Response(stream).arrayBuffer());
}

function forEachRecord(take) {
  const { bytes } = model;
  let at = 0;
  const next = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  let position = 0;
  while (at < bytes.length) {
    const kind = next(), step = next();
    position = kind === TRACK || kind === OFF_CPU ? step : position + step;
    take(kind, position, next(), next());
  }
}

// Without the kernel, what it did is part of the call by which the thread entered it; `hide` gets
// those rows. A call's serial number is the same either way.
function forEachShownRecord(withKernel, take, hide) {
  const [USER, IN_KERNEL, FOLDS, HIDDEN] = [0, 1, 2, 3], stack = [];
  let serial = -1;
  forEachRecord((kind, position, first, second) => {
    if (kind === ENTER) {
      const caller = stack.length ? stack[stack.length - 1] : -1;
      serial++;
      if (!(second & KERNEL)) stack.push(USER);
      else if (caller >= FOLDS) return stack.push(HIDDEN), hide?.(first, second);
      else stack.push(!withKernel && (second & EXCEPTION || caller === USER) ? FOLDS : IN_KERNEL);
    } else if (kind === LEAVE && stack.pop() === HIDDEN) {
      return;
    }
    take(kind, position, first, second, serial);
  });
}

// A track's calls are columns, ordered by lane and then by time. Lane d is the rows from
// lanes[d] up to lanes[d + 1].
function allocateTracks(withKernel) {
  const sizes = [];
  let counts, depth;
  forEachShownRecord(withKernel, kind => {
    if (kind === TRACK) sizes.push(counts = []), depth = 0;
    else if (kind === ENTER) counts[depth] = (counts[depth++] || 0) + 1;
    else if (kind === LEAVE) depth--;
  });
  sizes.forEach((perLane, index) => {
    const lanes = [0];
    for (const count of perLane) lanes.push(lanes[lanes.length - 1] + count);
    const rows = lanes[perLane.length];
    Object.assign(tracks[index], {
      counts: {}, folded: 0, lanes, depth: perLane.length, gaps: [], absences: { start: [], end: [] },
      start: new Float64Array(rows), end: new Float64Array(rows), instructions: new Float64Array(rows),
      offCpu: new Float64Array(rows), name: new Uint32Array(rows), flags: new Uint32Array(rows),
      parent: new Int32Array(rows), path: new Uint32Array(rows), serial: new Uint32Array(rows),
    });
  });
}

// A path is the names from a track's outermost call down to one call. Path 0 is the empty one.
function findPath(parent, name, flags) {
  parent.children ??= new Map();
  let path = parent.children.get(name);
  if (!path) {
    path = { id: model.paths.length, name, flags, parent, depth: parent.depth + 1, children: null };
    model.paths.push(path);
    parent.children.set(name, path);
  }
  return path;
}

// `reach` never falls along a track's gaps, though they may overlap, and so can be searched.
function indexGaps() {
  model.gaps = [...tracks.flatMap(track => track.gaps), ...about.cpuGaps];
  model.gaps.forEach((gap, index) => gap.index = index);
  for (const track of tracks) {
    let reach = 0;
    track.gapReach = track.gaps.map(gap => reach = Math.max(reach, gap.end));
  }
}

function loadModel(withKernel) {
  let index = 0, track, free, top = -1, depth = 0, end = about.trigger || 1;
  let path = { id: 0, name: -1, flags: 0, parent: null, depth: 0, children: null };
  allocateTracks(withKernel);
  Object.assign(model, { paths: [path], counts: {}, hiddenNames: new Set() });
  forEachShownRecord(withKernel, (kind, position, first, second, serial) => {
    if (kind === TRACK) {
      track = tracks[index++];
      free = track.lanes.slice();
    } else if (kind === ENTER) {
      const row = free[depth++]++;
      path = findPath(path, first, second);
      track.start[row] = position;
      track.name[row] = first;
      track.flags[row] = second;
      track.path[row] = path.id;
      track.parent[row] = top;
      track.serial[row] = serial;
      top = row;
      addTo(track.counts, nounOf(track, second));
    } else if (kind === LEAVE) {
      track.end[top] = position;
      track.instructions[top] = first;
      track.offCpu[top] = second;
      top = track.parent[top];
      path = path.parent;
      depth--;
    } else if (kind === GAP) {
      track.gaps.push({ track, start: position, end: position + first, text: about.texts[second] });
      end = Math.max(end, position + first);
    } else {
      tracks[second].absences.start.push(position);
      tracks[second].absences.end.push(position + first);
    }
    if (position > end) end = position;
  }, (name, flags) => {
    model.hiddenNames.add(name);
    track.folded++;
    addTo(model.counts, nounOf(track, flags));
  });
  model.end = end;
  for (const { counts } of tracks)
    for (const noun in counts) addTo(model.counts, noun, counts[noun]);
  indexGaps();
}

// The first of the rows from low up to high whose value in the column is at least the one given.
function lowerBound(column, low, high, value) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (column[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const laneOf = ({ track, row }) => lowerBound(track.lanes, 0, track.lanes.length, row + 1) - 1;
const lengthOf = ({ track, row }) => track.end[row] - track.start[row];
const serialOf = call => call ? call.track.serial[call.row] : null;

// Null if it is folded into the kernel's entry.
function callWithSerial(serial) {
  for (const track of serial === null ? [] : tracks) {
    const row = track.serial.indexOf(serial);
    if (row >= 0) return { track, row };
  }
  return null;
}

// The rows of a lane that reach into a range: the first, and the one after the last.
function rowsWithin(track, lane, from, until) {
  const first = lowerBound(track.end, track.lanes[lane], track.lanes[lane + 1], from);
  return [first, lowerBound(track.start, first, track.lanes[lane + 1], until + 1e-3)];
}

// Below an empty lane all are empty.
function lanesWithin(track, from, until) {
  let low = 0, high = track.depth;
  while (low < high) {
    const middle = (low + high) >>> 1, [first, last] = rowsWithin(track, middle, from, until);
    if (first < last) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The rows that were called by those from `first` up to `last`, which share a lane.
function calleesOf(track, first, last) {
  const { parent } = track, start = lowerBound(parent, 0, parent.length, first);
  return [start, lowerBound(parent, start, parent.length, last)];
}

const callerOf = ({ track, row }) => track.parent[row] < 0 ? null : { track, row: track.parent[row] };

function slowestCalleeOf({ track, row }) {
  let slowest = null;
  for (let [next, last] = calleesOf(track, row, row + 1); next < last; next++)
    if (!slowest || track.end[next] - track.start[next] > lengthOf(slowest)) slowest = { track, row: next };
  return slowest;
}

// The call that its caller made just after it, or with a step of -1 just before.
const siblingOf = ({ track, row }, step) => track.parent[row + step] === track.parent[row] ? { track, row: row + step } : null;

