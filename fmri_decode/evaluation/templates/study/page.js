// This file shows the screens, runs the rounds and takes the participant's input.

const FIXATION_SECONDS = 0.5, MAX_LOADING_SECONDS = 20;
const SIDE_OF_KEY = {ArrowLeft: "left", ArrowRight: "right"};

const element = id => document.getElementById(id);
const isShowing = screen => !element(screen).hidden;
const wait = seconds => new Promise(resolve => setTimeout(resolve, 1000 * seconds));
/** Give the start of a participant's id, which is enough to tell people at one computer apart. */
const codeOf = ({participant}) => participant.slice(0, 6);

/** The session of the participant at this tab, or null on the welcome screen. */
let session = null;
/** Calling this with a `Stop` ends whatever the rounds are waiting for. */
let stopWaiting = () => {};
/** Calling this with a side answers the open question. */
let answerWith = () => {};
/** This is added to the pictures' addresses once one has failed to load. */
let retryQuery = "";

// Screens

/** Show one screen. Moving the focus tells screen readers, and leaves no option focused from the last round. */
function show(screen) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  element(screen).querySelector("[tabindex]")?.focus();
}

/** Show the instructions, and list those who have already started in this browser. */
function showWelcome() {
  session = null;
  const sessions = listSessions();
  fillList("unsaved-participants", sessions.filter(({isSaved}) => !isSaved));
  fillList("saved-participants", sessions.filter(({isSaved}) => isSaved));
  element("start").textContent = sessions.length ? "Start as a new participant" : "Start";
  show("welcome");
}

function fillList(id, sessions) {
  element(id).querySelector("ul").replaceChildren(...sessions.map(participantRow));
  element(id).hidden = !sessions.length;
}

/** Make the row that describes an earlier participant, with a button to continue or to save. */
function participantRow(earlier) {
  const row = element("participant").content.cloneNode(true);
  const started = new Date(earlier.started).toLocaleString([], {dateStyle: "medium", timeStyle: "short"});
  const {past, total} = countRounds(earlier);
  let [state, action] = [`Stopped after ${past} of ${total} rounds`, "Continue"];
  if (isFinished(earlier)) {
    [state, action] = earlier.isSaved ? ["Finished and saved", "Save again"] : ["Finished, not saved yet", "Save"];
  }
  row.querySelector("strong").textContent = `Participant ${codeOf(earlier)}, ${started}`;
  row.querySelector(".state").textContent = state;
  const button = row.querySelector("button");
  button.textContent = action;
  button.ariaLabel = `${action}: participant ${codeOf(earlier)}`;
  button.onclick = () => {
    // It is read again, since another tab may have gone further while this list was showing.
    session = findSession(earlier.participant) ?? earlier;
    if (!isFinished(earlier)) return runRounds();
    showDone();
    saveAnswers();
  };
  return row;
}

function showDone() {
  element("code").textContent = codeOf(session);
  element("saved").textContent = "";
  show("done");
}

// Rounds

/** Run the session's remaining rounds, until they end or something stops them. */
async function runRounds() {
  try {
    skipInterruptedRound(session);
    keep(session);
    for (let round = nextRound(session); round; round = nextRound(session)) await runRound(round);
    keep(session);
    showDone();
  } catch (error) {
    element("failure").textContent = String(error);
    show(error instanceof Stop ? error.screen : "failed");
  }
}

/** Show the cross, the true picture and the two options, and store the answer. */
async function runRound(round) {
  show("fixation");
  await unlessStopped(Promise.all([wait(FIXATION_SECONDS), loadPictures(round)]));
  if (document.hidden) throw new Stop("paused");

  // The round is stored before its picture appears, so that no way of leaving can lead to a second look.
  keep(session, {current: round, waiting: session.waiting.slice(1)});
  show("exposure");
  await unlessStopped(wait(study.seconds));

  const {past, total} = countRounds(session);
  element("progress").textContent = `${past} of ${total}`;
  show("choice");
  const asked = performance.now();
  const chosen = await unlessStopped(new Promise(resolve => answerWith = resolve));
  session.answers.push({...round, chosen, milliseconds: Math.round(performance.now() - asked)});
  session.current = null;
  keep(session);
}

/** Load a round's three pictures in advance, so that the true one is seen for its whole time. */
function loadPictures(round) {
  return Promise.all([
    loadPicture(element("true-picture"), study.items[round.item].truth),
    loadPicture(element("left").querySelector("img"), round.left),
    loadPicture(element("right").querySelector("img"), round.right),
  ]);
}

function loadPicture(picture, file) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => picture.onerror(), 1000 * MAX_LOADING_SECONDS);
    picture.onload = () => resolve(clearTimeout(timer));
    picture.onerror = () => {
      clearTimeout(timer);
      // Firefox remembers an address that failed, so the next try needs a new one.
      retryQuery = `?retry=${randomId()}`;
      reject(new Stop("missing-picture"));
    };
    picture.src = `pictures/${file}${retryQuery}`;
  });
}

/** Wait for a promise, or until `stopWaiting` is called. */
function unlessStopped(promise) {
  return Promise.race([promise, new Promise((_, reject) => stopWaiting = reject)]);
}

/** Download the participant's file. The session stays, since a page cannot know that a download has arrived. */
function saveAnswers() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify(answerFile(session))], {type: "application/json"}));
  link.download = `answers-${session.participant}.json`;
  link.click();
  element("saved").textContent = `Look for ${link.download} in your downloads.`;
  session.isSaved = true;
  try {
    keep(session);
  } catch {
    // Only the note that it was saved is lost.
  }
}

// Input

function onClick(selector, handler) {
  for (const button of document.querySelectorAll(selector)) button.addEventListener("click", handler);
}

onClick("#start", event => {
  // The second half of a double click on the screen before would skip the instructions.
  if (event.detail > 1) return;
  session = newSession();
  runRounds();
});
onClick(".without-storage", () => {
  keepInMemory(session);
  runRounds();
});
onClick(".continue", runRounds);
onClick(".back", showWelcome);
onClick("#save", saveAnswers);
onClick("#options button", event => answerWith(event.currentTarget.id));

addEventListener("keydown", event => {
  // With a modifier, an arrow is a shortcut such as Back. A key that repeats was pressed before the options appeared.
  const isPlainPress = !(event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.repeat);
  if (isShowing("choice") && isPlainPress && SIDE_OF_KEY[event.key]) answerWith(SIDE_OF_KEY[event.key]);
});

// A picture in a hidden tab is not seen. The options can wait, as they do for someone who looks away.
document.addEventListener("visibilitychange", () => {
  if (document.hidden && !isShowing("choice")) stopWaiting(new Stop("paused"));
});

// The browser asks before it closes a page that holds the only copy of someone's answers.
addEventListener("beforeunload", event => {
  if ([...sessionsInMemory.values()].some(({isSaved}) => !isSaved)) event.preventDefault();
});

storageIsReady.then(() => {
  // Even listening opens the storage.
  addEventListener("storage", () => {
    if (session && isInOtherTab(session)) stopWaiting(new Stop("other-tab"));
  });
  showWelcome();
});
