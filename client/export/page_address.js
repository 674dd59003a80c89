// The view, kept after the # of the page's address. Calls and tracks are given by number, so the
// address names the export that those numbers are of.
const EXPORT_ID = about.checksum.toString(36);
const startsFolded = track => track.index >= OPEN_TRACKS;

function saveAddress() {
  const top = trackAt(RULER), time = position => +(position + about.origin).toFixed(3);
  const fields = {
    export: EXPORT_ID, from: time(state.from), until: time(state.until), search: byId("search").value || null,
    call: serialOf(state.selected), fit: serialOf(state.fitted), gap: state.gap?.index ?? null,
    kernel: +byId("kernel").checked, flame: byId("flame-thread").value, track: top.index,
    down: Math.round(timeline.scrollTop + RULER - top.top),
    toggled: tracks.filter(track => track.collapsed !== startsFolded(track)).map(track => track.index).join("_") || null,
  };
  const address = `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== null))}`;
  try {
    if (address !== location.hash) history.replaceState(null, "", address);
  } catch {
    // A browser refuses this in a sandboxed frame, or if it is done too often. The page works without.
  }
}

// Null unless the address has a view of this export. Anyone may have written it.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = name => Number.isFinite(parseFloat(fields.get(name))) ? parseFloat(fields.get(name)) : null;
  const isOurs = fields.get("export") === EXPORT_ID && number("from") !== null && number("until") !== null;
  if (!isOurs) return null;
  return {
    from: number("from") - about.origin, until: number("until") - about.origin, search: fields.get("search") ?? "",
    call: number("call"), fit: number("fit"), gap: number("gap"), kernel: Boolean(number("kernel")),
    flame: fields.get("flame"), track: tracks[number("track")] ?? tracks[0], down: number("down") ?? 0,
    toggled: new Set(fields.get("toggled")?.split("_").map(Number)),
  };
}

function showAddress(view) {
  const menu = byId("flame-thread"), gap = model.gaps[view.gap];
  for (const track of tracks) track.collapsed = startsFolded(track) !== view.toggled.has(track.index);
  jumpTo(view.from, view.until, view.track, view.down);
  state.fitted = callWithSerial(view.fit);
  menu.value = state.fitted?.track.index ?? view.flame;
  if (menu.selectedIndex < 0) menu.value = "";
  byId("search").value = view.search;
  runSearch();
  if (gap) selectGap(gap);
  else selectCall(callWithSerial(view.call));
  if (state.marks) state.marks.wasVisited = true;
}

