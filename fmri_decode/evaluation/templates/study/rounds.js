// This file decides which rounds a participant gets. It touches neither the screen nor the browser's storage.
//
// A session is everything known about one participant:
//   waiting      the rounds to come: an index into study.items for a trial, or SENTINEL for a catch trial
//   current      the round whose true picture has been shown and that has no answer yet, or null
//   answers      the rounds that were answered
//   interrupted  the rounds that were left without an answer

const SENTINEL = "sentinel";

/** Draw a whole number from 0 up to, but not including, `count`. */
const randomBelow = count => Math.floor(Math.random() * count);

/** Copy `values` in a random order, by the Fisher-Yates shuffle. */
function shuffled(values) {
  const order = [...values];
  for (let i = order.length - 1; i > 0; i--) {
    const j = randomBelow(i + 1);
    [order[i], order[j]] = [order[j], order[i]];
  }
  return order;
}

/** Draw an id of 16 hexadecimal digits. */
function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, byte => byte.toString(16).padStart(2, "0")).join("");
}

/** Begin a new participant's session, with their own stimuli in their own order. */
function newSession() {
  const trials = shuffled(study.items.keys()).slice(0, study.trials);
  const sentinelEvery = Math.min(study.sentinel_every, study.trials);
  const waiting = trials.flatMap((item, index) => (index + 1) % sentinelEvery ? [item] : [item, SENTINEL]);
  return {
    participant: randomId(), started: Date.now(), isSaved: false, waiting, current: null, answers: [], interrupted: [],
  };
}

/** Choose a catch trial's item: one shown as seldom as possible, never an interrupted one or a trial to come. */
function sentinelItem(session) {
  const barred = new Set([...session.waiting, ...session.interrupted.map(round => round.item)]);
  const timesShown = item => session.answers.filter(round => round.item === item).length;
  const allowed = shuffled(study.items.keys()).filter(item => !barred.has(item) && study.items[item].distractors.length);
  return allowed.sort((a, b) => timesShown(a) - timesShown(b))[0];
}

/** Draw the pictures and the sides of the next round, or give null if there is none. */
function nextRound(session) {
  if (!session.waiting.length) return null;
  const isSentinel = session.waiting[0] === SENTINEL;
  const item = isSentinel ? sentinelItem(session) : session.waiting[0];
  if (item === undefined) {
    // Interruptions have used up every picture. `study score` leaves out a participant who lacks a catch trial.
    session.waiting.shift();
    return nextRound(session);
  }
  const {truth, options, distractors} = study.items[item];
  const [left, right] = shuffled(isSentinel ? [truth, shuffled(distractors)[0]] : options);
  return {item, left, right};
}

/** Give up the round that was left unanswered, if any, since a second look would be more than others get. */
function skipInterruptedRound(session) {
  const round = session.current;
  if (!round) return;
  session.current = null;
  session.interrupted.push(round);
  if ([round.left, round.right].includes(study.items[round.item].truth)) {
    // Another catch trial takes its place, at a moment that cannot be foreseen, so that leaving dodges nothing.
    session.waiting.splice(randomBelow(session.waiting.length + 1), 0, SENTINEL);
  }
}

/** Count the rounds that lie behind a participant, and all their rounds. */
function countRounds(session) {
  const past = session.answers.length + session.interrupted.length + (session.current ? 1 : 0);
  return {past, total: past + session.waiting.length};
}

const isFinished = session => !session.waiting.length && !session.current;

/** Give the content of a participant's file. `AnswerFile` in study/formats.py reads it. */
function answerFile({participant, answers, interrupted}) {
  return {study: study.study, participant, answers, interrupted};
}
