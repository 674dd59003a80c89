// The calls in memory, and questions about them. A thread has a lane for each depth; the calls of a
// lane do not overlap, so any position is found by binary search. What is called a thread here is one
// source's track of it; only the rows of trace are real calls.
"use strict";

const about = JSON.parse(document.getElementById("about").textContent);
const [THREAD, ENTER, LEAVE, GAP, OFF_CPU] = [0, 1, 2, 3, 4];
const flagBit = name => 1 << about.flags.indexOf(name);
const KERNEL = flagBit("kernel"), EXCEPTION = flagBit("exception"), FROM_STACK = flagBit("from-stack");
const OPEN_THREADS = 8;
// Samples tell where a thread was, and not how often it went there. Rows of two kinds are never added up.
const NOUNS = { trace: "call", samples: "span", waits: "wait frame", stacks: "stack frame" };
const nounOf = (thread, flags) => NOUNS[flags & FROM_STACK ? "stacks" : thread.source];
const addTo = (tally, noun, number = 1) => tally[noun] = (tally[noun] ?? 0) + number;

async function unpack() {
  const element = document.getElementById("calls");
  const text = atob(element.textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  element.remove();
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function forEachRecord(bytes, take) {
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
    position = kind === THREAD || kind === OFF_CPU ? step : position + step;
    take(kind, position, next(), next());
  }
}

// Without the kernel, what it did is part of the call by which the thread entered it. Returns how
// many rows of each kind that hides.
function forEachShownRecord(bytes, withKernel, take) {
  const [USER, IN_KERNEL, FOLDS, HIDDEN] = [0, 1, 2, 3], stack = [];
  const hidden = {};
  let index = 0, thread;
  forEachRecord(bytes, (kind, position, first, second) => {
    if (kind === THREAD) {
      thread = about.threads[index++];
    } else if (kind === ENTER) {
      const caller = stack[stack.length - 1];
      if (!(second & KERNEL)) stack.push(USER);
      else if (caller >= FOLDS) return stack.push(HIDDEN), addTo(hidden, nounOf(thread, second));
      else stack.push(!withKernel && (second & EXCEPTION || caller === USER) ? FOLDS : IN_KERNEL);
    } else if (kind === LEAVE && stack.pop() === HIDDEN) {
      return;
    }
    take(kind, position, first, second);
  });
  return hidden;
}

// A thread's calls are columns, ordered by lane and then by time. Lane d is the rows from
// lanes[d] up to lanes[d + 1].
function allocateThreads(bytes, withKernel) {
  const sizes = [];
  let counts, depth;
  forEachShownRecord(bytes, withKernel, kind => {
    if (kind === THREAD) sizes.push(counts = []), depth = 0;
    else if (kind === ENTER) counts[depth] = (counts[depth++] || 0) + 1;
    else if (kind === LEAVE) depth--;
  });
  return sizes.map((perLane, index) => {
    const lanes = [0];
    for (const count of perLane) lanes.push(lanes[lanes.length - 1] + count);
    const rows = lanes[perLane.length];
    return {
      ...about.threads[index], counts: {}, lanes, depth: perLane.length, lanesInView: perLane.length,
      collapsed: index >= OPEN_THREADS, gaps: [], absences: { start: [], end: [] },
      start: new Float64Array(rows), end: new Float64Array(rows), instructions: new Float64Array(rows),
      offCpu: new Float64Array(rows), name: new Uint32Array(rows), flags: new Uint16Array(rows),
      parent: new Int32Array(rows), path: new Uint32Array(rows),
    };
  });
}

// A path is the names from a thread's outermost call down to one call. Path 0 is the empty one.
function findPath(paths, parent, name, flags) {
  parent.children ??= new Map();
  let path = parent.children.get(name);
  if (!path) {
    path = { id: paths.length, name, flags, parent, children: null };
    paths.push(path);
    parent.children.set(name, path);
  }
  return path;
}

function loadModel(bytes, withKernel) {
  const paths = [{ id: 0, name: -1, flags: 0, parent: null, children: null }];
  const model = { threads: allocateThreads(bytes, withKernel), paths, end: about.trigger || 1, counts: {} };
  let index = 0, thread, free, path = paths[0], top = -1, depth = 0;
  const hidden = forEachShownRecord(bytes, withKernel, (kind, position, first, second) => {
    if (kind === THREAD) {
      thread = model.threads[index++];
      free = thread.lanes.slice();
    } else if (kind === ENTER) {
      const row = free[depth++]++;
      path = findPath(paths, path, first, second);
      thread.start[row] = position;
      thread.name[row] = first;
      thread.flags[row] = second;
      thread.path[row] = path.id;
      thread.parent[row] = top;
      top = row;
      addTo(thread.counts, nounOf(thread, second));
    } else if (kind === LEAVE) {
      thread.end[top] = position;
      thread.instructions[top] = first;
      thread.offCpu[top] = second;
      top = thread.parent[top];
      path = path.parent;
      depth--;
    } else if (kind === GAP) {
      thread.gaps.push({ start: position, end: position + first, text: about.texts[second] });
    } else {
      model.threads[second].absences.start.push(position);
      model.threads[second].absences.end.push(position + first);
    }
    if (position > model.end) model.end = position;
  });
  model.hidesKernel = Object.keys(hidden).length > 0;
  for (const counts of [hidden, ...model.threads.map(thread => thread.counts)])
    for (const noun in counts) addTo(model.counts, noun, counts[noun]);
  return model;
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

// For each thread the rows whose name matches; and the slowest of them, by source and then slowest first.
function search(model, query) {
  const wanted = query.toLowerCase();
  const exact = about.texts.includes(query);
  const names = Uint8Array.from(about.texts, text => exact ? text === query : text.toLowerCase().includes(wanted));
  const found = { names, counts: {}, slowest: [], rows: new Map() };
  const kept = 200, rank = ({ thread }) => Object.keys(NOUNS).indexOf(thread.source), floors = {};
  const prune = () => found.slowest.sort((a, b) => rank(a) - rank(b) || b.length - a.length).splice(kept);
  for (const thread of model.threads) {
    const rows = [];
    for (let row = 0; row < thread.name.length; row++) {
      if (!names[thread.name[row]]) continue;
      const length = thread.end[row] - thread.start[row];
      rows.push(row);
      addTo(found.counts, nounOf(thread, thread.flags[row]));
      if (length <= floors[thread.source] || found.slowest.push({ thread, row, length }) <= 2 * kept) continue;
      const [dropped] = prune();
      floors[dropped.thread.source] = dropped.length;
    }
    found.rows.set(thread, rows);
  }
  prune();
  return found;
}

// The rows of a lane that reach into a range: the first, and the one after the last.
function rowsWithin(thread, lane, from, until) {
  const first = lowerBound(thread.end, thread.lanes[lane], thread.lanes[lane + 1], from);
  return [first, lowerBound(thread.start, first, thread.lanes[lane + 1], until + 1e-6)];
}

function lanesWithin(thread, from, until) {
  let lane = 0;
  for (; lane < thread.depth; lane++) {
    const [first, last] = rowsWithin(thread, lane, from, until);
    if (first === last) break;
  }
  return lane;
}

// For each path, how much of a range its calls take, and how many they are. The threads have one source.
function buildFlame(model, threads, from, until) {
  const flame = { sizes: new Float64Array(model.paths.length), calls: new Uint32Array(model.paths.length), depth: 0 };
  flame.noun = NOUNS[threads[0]?.source];
  const { sizes, calls } = flame;
  for (const thread of threads) {
    const { start, end, path } = thread, depth = lanesWithin(thread, from, until);
    for (let lane = 0; lane < depth; lane++) {
      for (let [row, last] = rowsWithin(thread, lane, from, until); row < last; row++) {
        sizes[path[row]] += Math.min(end[row], until) - Math.max(start[row], from);
        if (!(thread.flags[row] & FROM_STACK)) calls[path[row]]++;
      }
    }
    flame.depth = Math.max(flame.depth, depth);
  }
  for (const path of model.paths[0].children?.values() ?? []) sizes[0] += sizes[path.id];
  return flame;
}
