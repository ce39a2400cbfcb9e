// This file keeps sessions in localStorage, which outlasts the tab and the browser. Each participant has an entry of
// their own, so that nobody's answers replace another's. Each write gives the entry a new revision, by which
// any other tab can tell that its own copy is out of date.

// Pages opened from files may all share one storage, so the study is part of each key.
const KEY_PREFIX = `fmri-decode/${study.study}/`;

/**
 * Nothing may touch the storage before this settles. Chromium gives a page that is opened from a file, and asks at once,
 * an empty storage that forgets all that it is given. Any question that the browser has answered shows that it is ready.
 */
const storageIsReady = Promise.allSettled([navigator.locks?.query()]);

/** The sessions of those who chose to go on without storage, by participant. They last as long as the page. */
const sessionsInMemory = new Map();

/** This stops the rounds, and names the screen that tells the participant why. */
class Stop extends Error {
  constructor(screen) {
    super(screen);
    this.screen = screen;
  }
}

/** Read a participant's session from the storage, or give null where there is none that can be read. */
function storedSession(participant) {
  try {
    return JSON.parse(localStorage.getItem(KEY_PREFIX + participant));
  } catch {
    return null;
  }
}

const findSession = participant => sessionsInMemory.get(participant) ?? storedSession(participant);

/** List this study's sessions in this browser, the latest first. */
function listSessions() {
  const participants = new Set(sessionsInMemory.keys());
  try {
    const keys = Object.keys(localStorage).filter(key => key.startsWith(KEY_PREFIX));
    for (const key of keys) participants.add(key.slice(KEY_PREFIX.length));
  } catch {
    // Blocked storage is reported when the participant starts, before the first picture.
  }
  return [...participants].map(findSession).filter(Boolean).sort((a, b) => b.started - a.started);
}

/** Tell whether another tab has gone on with a session since this tab read or stored it. */
function isInOtherTab(session) {
  const stored = storedSession(session.participant);
  return stored !== null && stored.revision !== session.revision;
}

/** Store a session, which takes it from any other tab. The `changes` are made to it only if that succeeds. */
function keep(session, changes = {}) {
  const changed = {...session, ...changes, revision: randomId()};
  if (!sessionsInMemory.has(session.participant)) {
    if (isInOtherTab(session)) throw new Stop("other-tab");
    try {
      localStorage.setItem(KEY_PREFIX + session.participant, JSON.stringify(changed));
    } catch (error) {
      throw new Stop(error.name === "QuotaExceededError" ? "storage-full" : "storage-blocked");
    }
  }
  Object.assign(session, changed);
}

/** Keep a session in this page alone from now on. */
function keepInMemory(session) {
  if (isInOtherTab(session)) return;
  sessionsInMemory.set(session.participant, session);
  try {
    // The stored copy would fall behind, and continuing from it would show pictures a second time.
    localStorage.removeItem(KEY_PREFIX + session.participant);
  } catch {
    // Blocked storage has no copy.
  }
}
