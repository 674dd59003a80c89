// Opening the page.

// The answer has a terminal's styles. Names cannot add one, since their control characters are escaped.
function styledText(text) {
  const classes = { 1: "bold", 2: "dim", 31: "alert", 36: "kernel" }, [plain, ...parts] = text.split("\x1b[");
  return [plain, ...parts.map(part => {
    const end = part.indexOf("m");
    return element("span", part.slice(end + 1), { className: classes[part.slice(0, end)] ?? "" });
  })];
}

function showNotices(...more) {
  const leftOut = about.leftOut
    && `${counted(about.leftOut, "call")} shorter than ${lengthText(about.minLength)} are left out of this page. `
    + "Export a part, with --since, --until or --tid, to see them.";
  byId("notice").textContent = [leftOut, about.caveat, ...more].filter(Boolean).join(" ");
}

function subjectText() {
  if (!about.triggeringThread) return "";
  const absence = tracks.some(track => track.isSubject) ? "" : ", which is not in this timeline";
  return `The triggering thread is ${about.triggeringThread}${absence}.`;
}

function introduce() {
  const known = [about.rule && `${about.rule}: ${about.reason ?? "no reason given"}`, countedAll(model.counts), about.host, about.wallTime];
  const menu = byId("flame-thread"), gaps = model.gaps.length;
  document.title = byId("title").textContent = `Backtrail ${about.name}`;
  byId("subtitle").textContent = byId("subtitle").title = known.filter(Boolean).join(" \u00b7 ");
  byId("subject").textContent = subjectText();
  byId("answer").append(...styledText(about.answer.trim()));
  Object.assign(byId("next-gap"), { textContent: gaps ? `${counted(gaps, "gap")} \u203a` : "No gaps", disabled: !gaps });
  byId("next-gap").hidden = !tracks.some(track => track.source === "trace");
  byId("kernel-choice").hidden = !model.hiddenNames.size && !byId("kernel").checked && !about.startsWithKernel;
  byId("to-trigger").hidden = about.rule === null;
  byId("counters").hidden = !about.counters.length;
  byId("counters").style.height = byId("counters").firstChild.style.height = `${about.counters.length * COUNTER_ROW}px`;
  for (const source of new Set(tracks.map(track => track.source)))
    if (source !== about.source) menu.add(new Option(`All threads, ${source}`, source));
  for (const { title, index } of tracks) menu.add(new Option(title, index));
}

function loadFor(view) {
  const withKernel = view?.kernel ?? about.startsWithKernel;
  if (model.paths.length && withKernel === byId("kernel").checked) return;
  byId("kernel").checked = withKernel;
  loadModel(withKernel);
}

function showView(view) {
  showNotices(!view && location.hash && "The address is not of a view of this export, so this is the opening view.");
  place.pointerY = null;
  if (view) {
    showAddress(view);
  } else {
    byId("search").value = "";
    runSearch();
    selectCall(callWithSerial(about.slowCall));
    showIncident();
  }
  drawTimeline();
  updateFlame();
}

async function start() {
  await unpack();
  if (!tracks.length) return fail("There is nothing in this export.");
  loadFor(readAddress());
  introduce();
  showView(readAddress());
  listenToTimeline();
  listenToFlame();
  listenToControls();
  onhashchange = () => (loadFor(readAddress()), showView(readAddress()));
  document.body.dataset.ready = "yes";
}

window.isWhole = true;
start().catch(error => fail(`This file is damaged, or this browser is too old to show it (${error.message}). Copy or export it again.`));
