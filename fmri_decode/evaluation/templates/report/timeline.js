// Each run's timeline has a playhead, which the pointer, the keys, the buttons and the video all move.
// What is shown of a shot is written by the page's template, and is only copied here, so that captions stay text.
const MAX_PIXELS_PER_SCAN = 400, MIN_PIXELS_PER_TICK = 70;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

function clock(seconds) {
  const whole = Math.floor(seconds + 1e-6);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

class Timeline {
  constructor(run) {
    this.find = selector => run.querySelector(selector);
    this.viewport = this.find(".viewport");
    this.lanes = this.find(".lanes");
    this.video = this.find("video");
    this.seconds = Number(run.dataset.seconds);
    this.start = Number(run.dataset.start);
    this.tr = Number(run.dataset.tr);
    this.bars = {};
    for (const name of ["true", "decoded", "outcome"]) {
      this.bars[name] = [...run.querySelectorAll(`[data-lane="${name}"] .bar`)].map(element => (
        {element, onset: Number(element.dataset.onset), duration: Number(element.dataset.duration)}
      ));
    }
    this.current = {};
    this.listen();
    if (this.video) this.followVideo();
    const firstShown = this.bars.true.find(bar => !bar.element.matches(".blank")) ?? this.bars.true[0];
    this.time = middleOf(firstShown);
    this.setZoom(this.readableZoom());
    this.show(this.time);
  }

  listen() {
    const actions = {
      previous: () => this.step(-1),
      next: () => this.step(1),
      wrong: () => this.goToNextWrong(),
      "zoom-in": () => this.setZoom(2 * this.zoom),
      "zoom-out": () => this.setZoom(this.zoom / 2),
      whole: () => this.setZoom(1),
    };
    const keys = {
      ArrowLeft: actions.previous, ArrowDown: actions.previous, ArrowRight: actions.next, ArrowUp: actions.next,
      Home: () => this.seek(0), End: () => this.seek(this.seconds),
      "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"], w: actions.wrong,
    };
    this.find(".controls").addEventListener("click", event => actions[event.target.dataset.action]?.());
    this.viewport.addEventListener("keydown", event => {
      if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    });
    for (const strip of [this.lanes, this.find(".overview")]) {
      strip.addEventListener("click", event => {
        const box = strip.getBoundingClientRect();
        this.seek(this.seconds * (event.clientX - box.left) / box.width);
      });
    }
    this.viewport.addEventListener("scroll", () => this.drawView());
    new ResizeObserver(() => this.drawView()).observe(this.viewport);
  }

  followVideo() {
    const video = this.video;
    const explain = () => {
      const canPlay = video.canPlayType('video/mp4; codecs="avc1.42E01E"');
      this.find(canPlay ? ".video-missing" : ".video-unplayable").hidden = false;
      video.hidden = true;
    };
    video.addEventListener("error", explain);
    if (video.error) explain();
    // A server that cannot send part of a file leaves the video unable to seek, unless it is loaded whole.
    const loadWhole = async () => {
      if (location.protocol === "file:" || video.src.startsWith("blob:") || this.canSeek()) return;
      video.src = URL.createObjectURL(await (await fetch(video.src)).blob());
    };
    video.addEventListener("loadedmetadata", loadWhole);
    if (video.readyState) loadWhole();
    video.addEventListener("timeupdate", () => video.currentTime && this.show(video.currentTime, this.isInView()));
    // A screen reader would otherwise talk over the whole film.
    video.addEventListener("play", () => this.find(".readout").setAttribute("aria-live", "off"));
    video.addEventListener("pause", () => this.find(".readout").setAttribute("aria-live", "polite"));
  }

  /** Give the zoom at which a shot of the usual length has room for the start of a caption of the usual length. */
  readableZoom() {
    const shots = this.bars.true;
    const nLetters = shots.reduce((sum, bar) => sum + bar.element.textContent.trim().length, 0) / shots.length;
    return shots.length * Math.min(40 + 1.5 * nLetters, 160) / this.viewport.clientWidth;
  }

  setZoom(zoom) {
    const highest = Math.max(1, MAX_PIXELS_PER_SCAN * this.seconds / this.tr / this.viewport.clientWidth);
    this.zoom = clamp(zoom, 1, highest);
    this.lanes.style.width = `${100 * this.zoom}%`;
    for (const [action, limit] of [["zoom-in", highest], ["zoom-out", 1], ["whole", 1]]) {
      this.find(`[data-action="${action}"]`).setAttribute("aria-disabled", this.zoom === limit);
    }
    this.centre();
  }

  step(by) {
    const shots = this.bars.true;
    this.seek(middleOf(shots[clamp(shots.indexOf(this.current.true) + by, 0, shots.length - 1)]));
  }

  goToNextWrong() {
    const wrong = this.bars.outcome.filter(bar => bar.element.matches(".wrong"));
    const next = wrong.find(bar => bar.onset > this.time) ?? wrong[0];
    if (next) this.seek(middleOf(next));
  }

  seek(time) {
    this.show(time);
    if (this.canSeek()) this.video.currentTime = this.time;
  }

  canSeek() {
    return this.video?.seekable.length > 0 && this.video.seekable.end(0) > 0;
  }

  isInView() {
    const place = this.playheadPixels() - this.viewport.scrollLeft;
    return place >= 0 && place <= this.viewport.clientWidth;
  }

  /** Move the playhead, and put the shots that lie under it into the readout. The view `follows` unless told not to. */
  show(time, follows = true) {
    this.time = clamp(time, 0, this.seconds - 0.02);
    this.find(".playhead").style.left = `${100 * this.time / this.seconds}%`;
    for (const [name, bars] of Object.entries(this.bars)) {
      const bar = bars.findLast(bar => bar.onset <= this.time && this.time < bar.onset + bar.duration + 0.011);
      if (bar === this.current[name]) continue;
      this.current[name]?.element.classList.remove("current");
      this.current[name] = bar;
      if (name !== "outcome") bar?.element.classList.add("current");
      for (const place of this.find(".readout").querySelectorAll(`[data-from="${name}"]`)) {
        const detail = bar?.element.querySelector(`template[data-part="${place.dataset.part}"]`);
        place.replaceChildren(detail?.content.cloneNode(true) ?? "");
      }
    }
    const shot = this.current.true, number = this.bars.true.indexOf(shot) + 1;
    const [from, to] = [shot.onset, shot.onset + shot.duration].map(seconds => clock(this.start + seconds));
    const when = `Shot ${number} of ${this.bars.true.length}, from ${from} to ${to}`;
    if (this.find(".when").textContent !== when) this.find(".when").textContent = when;
    this.viewport.setAttribute("aria-valuenow", number);
    this.viewport.setAttribute("aria-valuetext", when);
    if (follows && !this.isInView()) this.centre();
  }

  playheadPixels() {
    return this.lanes.clientWidth * this.time / this.seconds;
  }

  centre() {
    this.viewport.scrollLeft = this.playheadPixels() - this.viewport.clientWidth / 2;
    this.drawView();
  }

  /** Frame the visible part in the overview, and draw the times of that part alone. */
  drawView() {
    const width = this.lanes.clientWidth, {scrollLeft, clientWidth} = this.viewport;
    const frame = {left: `${100 * scrollLeft / width}%`, width: `${100 * clientWidth / width}%`};
    Object.assign(this.find(".in-view").style, frame);
    const pixelsPerSecond = width / this.seconds, first = this.start + scrollLeft / pixelsPerSecond;
    const step = TICK_SECONDS.find(seconds => seconds * pixelsPerSecond >= MIN_PIXELS_PER_TICK) ?? TICK_SECONDS.at(-1);
    const ticks = [];
    for (let time = Math.ceil(first / step) * step; time < first + clientWidth / pixelsPerSecond; time += step) {
      const tick = document.createElement("span");
      tick.textContent = clock(time);
      tick.style.left = `${(time - this.start) * pixelsPerSecond}px`;
      ticks.push(tick);
    }
    this.find(".time-axis").replaceChildren(...ticks);
  }
}

function middleOf(bar) {
  return bar.onset + bar.duration / 2;
}

document.querySelectorAll(".run").forEach(run => new Timeline(run));

// Paper cannot be unfolded.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll(":not(.run) > details.more:not([open])")];
  folded.forEach(details => details.open = true);
});
addEventListener("afterprint", () => folded.forEach(details => details.open = false));
