// A set of marked calls, from a search or from a frame of the flame graph. `rows` has those of each
// track, ascending.

// `runs` are { track, first, last }, in the order of their rows.
function markRows(runs, isWanted) {
  const marks = { rows: tracks.map(() => []), counts: {}, total: 0 };
  for (const { track, first, last } of runs) {
    const rows = marks.rows[track.index], before = rows.length;
    let fromStack = 0;
    for (let row = first; row < last; row++) {
      if (!isWanted(track, row)) continue;
      rows.push(row);
      if (track.flags[row] & FROM_STACK) fromStack++;
    }
    addTo(marks.counts, NOUNS[track.source], rows.length - before - fromStack);
    addTo(marks.counts, NOUNS.stacks, fromStack);
    marks.total += rows.length - before;
  }
  return marks;
}

// Any part of a name, in either case; or a whole name in double quotes.
function markMatches(query) {
  const whole = /^"(.+)"$/s.exec(query)?.[1], part = query.toLowerCase();
  const names = Uint8Array.from(about.texts, text => whole ? text === whole : text.toLowerCase().includes(part));
  const everything = tracks.map(track => ({ track, first: 0, last: track.name.length }));
  return {
    ...markRows(everything, (track, row) => names[track.name[row]]), holdsPath: path => names[path.name],
    hasHidden: [...model.hiddenNames].some(name => names[name]),
  };
}

function markPath(runs, path) {
  return { ...markRows(runs, (track, row) => track.path[row] === path.id), holdsPath: other => other === path, path };
}

function isMarked(marks, track, row) {
  const rows = marks.rows[track.index];
  return rows[lowerBound(rows, 0, rows.length, row)] === row;
}

// Marks are visited by source, the most exact first, and then slowest first. Returns the one that
// follows `current`, or with a step of -1 precedes it, and its place in that order. It is a pass
// over the marks, which is quicker than sorting millions of them.
function nextMarked(marks, current, step) {
  const sources = Object.keys(NOUNS);
  const keyOf = call => ({ ...call, rank: sources.indexOf(call.track.source), length: lengthOf(call) });
  const from = current && isMarked(marks, current.track, current.row) ? keyOf(current) : null;
  let best = null, passed = 0;
  for (const track of tracks) {
    const rank = sources.indexOf(track.source);
    const order = (row, length, other) =>
      step * (rank - other.rank || other.length - length || track.index - other.track.index || row - other.row);
    for (const row of marks.rows[track.index]) {
      const length = track.end[row] - track.start[row];
      if (from && order(row, length, from) <= 0) passed++;
      else if (!best || order(row, length, best) < 0) best = { track, row, rank, length };
    }
  }
  if (!best) return from && nextMarked(marks, null, step);
  return { call: { track: best.track, row: best.row }, place: step > 0 ? passed + 1 : marks.total - passed };
}

