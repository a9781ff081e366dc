// The page keeps the time: it asks for a step when one is due and the last has been answered.

import { get, make, short } from "./elements.js";
import { Plots } from "./plots.js";

const NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };
const ARROWS = ["←", "→", "↓", "↑"];
const ORIGINS = {
  imagined: "as the model predicts it",
  observed: "the model's copy of a real frame",
  edited: "as you have edited it",
};
const socket = new WebSocket(`ws://${location.host}/socket`);

const held = new Set();
const tapped = new Set(); // since the last step, so that a short tap is not lost
const waiting = [];
const state = { running: false, begun: false, agent: false, busy: false, due: 0, fault: "" };
let setup, view, plots, timer;

function ask(request) {
  const last = waiting.at(-1);
  if (request.do !== "step" && last?.do === request.do && last.index === request.index) waiting.pop();
  waiting.push(request);
  advance();
}

function advance() {
  clearTimeout(timer);
  if (state.busy || socket.readyState !== WebSocket.OPEN) return;
  if (!waiting.length && state.running && !view.dream.ended && !document.hidden) {
    const now = performance.now();
    if (now < state.due) {
      timer = setTimeout(advance, state.due - now);
      return;
    }
    const period = 1000 / (setup.rate * 2 ** get("speed").valueAsNumber);
    state.due = (now - state.due < period ? state.due : now) + period;
    waiting.push({ do: "step" });
  }
  if (!waiting.length) return;
  const request = waiting.shift();
  const keys = request.keys ?? [...held, ...tapped];
  if (request.do !== "look") tapped.clear();
  const temperature = get("temperature").valueAsNumber;
  state.busy = true;
  socket.send(JSON.stringify({ ...request, keys, temperature, agent: state.agent }));
}

function run(running) {
  Object.assign(state, { running, begun: true });
  advance();
}

const commands = {
  pause: () => run(!state.running),
  step: () => (run(false), ask({ do: "step" })),
  restart: () => ask({ do: "restart" }),
  return: () => ask({ do: "return" }),
  takeover: () => ((state.agent = !state.agent), state.begun || run(true)),
};

// A press takes over from the agent. While the game is paused, it takes one step.
function press(keys, down) {
  for (const key of keys) down ? (held.add(key), tapped.add(key)) : held.delete(key);
  if (down) state.agent = false;
  if (down && !state.begun) run(true);
  else if (down && !state.running) ask({ do: "step", keys: [...held] });
  else if (!state.running && plots) ask({ do: "look" });
  showControls();
}

// The arrows lie as on a keyboard. A combination needs no button if each of its keys has one.
function buildKeys() {
  const singles = setup.keys.filter((binding) => binding.keys.length === 1).map((binding) => binding.keys[0]);
  const isCovered = ({ keys }) => keys.length > 1 && keys.every((key) => singles.includes(key));
  const shown = setup.keys.filter((binding) => !isCovered(binding));
  const place = ({ keys }) => [...ARROWS, keys.join("")].indexOf(keys.join(""));
  for (const { keys, label } of shown.sort((first, second) => place(first) - place(second))) {
    const button = make("button", { tabIndex: -1 }, ...keys.map((key) => make("kbd", {}, key)), " ", label);
    button.dataset.keys = keys.join(" ");
    button.onpointerdown = (event) => {
      if (button.matches(":disabled")) return;
      button.setPointerCapture(event.pointerId);
      press(keys, true);
    };
    button.onlostpointercapture = () => press(keys, false);
    button.oncontextmenu = (event) => event.preventDefault(); // as a long touch would open it
    get("keys").append(button);
  }
  const others = shown.filter((binding) => place(binding) === ARROWS.length);
  const isPad = singles.includes("↑") && others.length <= 2;
  get("keys").className = isPad ? "pad" : shown.length > 6 ? "many" : "";
  get("combine").hidden = shown.length === setup.keys.length;
}

function build() {
  document.title = `${setup.agent} | Reverie`;
  for (const name of ["agent", "env", "goal"]) get(name).textContent = setup[name];
  buildKeys();
  setup.sliders.forEach((slider, index) => {
    const [min, max] = [slider.low, slider.high];
    slider.input = make("input", { type: "range", min, max, step: (max - min) / 200 });
    slider.input.oninput = () => {
      run(false);
      ask({ do: "latent", index, value: slider.input.valueAsNumber });
    };
    get("sliders").append(make("label", {}, slider.name, slider.input));
  });
  get("latents").hidden = !setup.sliders.length;
  get("temperature-panel").hidden = get("spread-legend").hidden = !setup.stochastic;
  if (setup.plots.length) plots = new Plots(get("plots"), setup.plots);
  get("legend").hidden = !plots;
  get("pictures").classList.toggle("plotted", Boolean(plots));
  if (setup.unplotted) get("unplotted").textContent = `${setup.unplotted} more numbers are not shown.`;
}

function showPicture(name, side, source) {
  if (source) get(name).src = source;
  get(`${name}-panel`).hidden = !(side && get(name).src);
  get(`${name}-panel`).classList.toggle("over", Boolean(side?.ended));
}

function showView() {
  const { dream, real } = view;
  showPicture("dream", dream, dream.image);
  showPicture("seen", real, real?.image);
  showPicture("game", real, real?.game);
  get("origin").textContent = ORIGINS[dream.origin];
  get("steps").textContent = view.steps;
  get("reward").textContent = "reward" in dream ? short(dream.reward) : "–";
  get("ending").textContent = "ending" in dream ? `${(100 * dream.ending).toFixed(1)}%` : "–";
  get("score").textContent = short(dream.score);
  get("action").textContent = get("action").title = view.action || "–";
  for (const id of ["real-figure", "real-legend", "about-reality", "return"]) get(id).hidden = !real;
  if (real) get("real-score").textContent = short(real.score);
  get("absence").textContent = real ? "" : `The real game is not running. ${view.absence}`;
  if (!waiting.length) setup.sliders.forEach((slider, at) => (slider.input.value = view.latents[at]));
  get("spread-legend").classList.toggle("absent", !plots?.show(view));
  get("main").hidden = get("controls").hidden = false;
  if (plots) get("more").hidden = get("pictures").scrollHeight <= get("pictures").clientHeight + 1;
}

// Why some of the controls do not work, if they do not.
function obstacle() {
  const [dream, real] = [view?.dream, view?.real];
  if (state.fault) return state.fault;
  if (dream?.ended && real && !real.ended) {
    return "The dream has ended, and the real game has not. Press Back to reality, or Restart.";
  }
  if (dream?.ended) return `The dream${real ? " and the real game have" : " has"} ended. Press Restart.`;
  if (document.activeElement.matches("input:focus-visible")) {
    return "The arrow keys move this slider. Esc gives them back to the game.";
  }
  if (real?.ended) return "The real game has ended, so Back to reality is off. The dream goes on, or press Restart.";
  return "";
}

function activity() {
  if (!view) return "Starting…";
  if (!state.begun) return "Press one of the game's keys to begin, or let the agent play.";
  if (state.running) return `${state.agent ? "The agent plays" : "You play"} inside the model.`;
  if (state.agent) return "Paused. The agent acts when you press Play or One step.";
  return "Paused. Each of the game's keys takes one step.";
}

function showControls() {
  const over = Boolean(view?.dream.ended);
  if (over) held.clear(); // a disabled button may never be told of its release
  const text = obstacle() || activity();
  if (get("status").textContent !== text) get("status").textContent = text;
  get("status").classList.toggle("alert", Boolean(obstacle()));
  get("controls").disabled = Boolean(state.fault);
  for (const id of ["keys", "pause", "step", "takeover"]) get(id).disabled = over;
  get("return").disabled = !view?.real || view.real.ended;
  get("pause").lastChild.textContent = state.running ? "Pause" : "Play";
  get("takeover").lastChild.textContent = state.agent ? "Play yourself" : "Let the agent play";
  get("takeover").classList.toggle("on", state.agent);
  for (const button of get("keys").children) {
    button.classList.toggle("on", button.dataset.keys.split(" ").every((key) => held.has(key)));
  }
}

function onKey(event) {
  const down = event.type === "keydown";
  if (!view || state.fault || (down && (event.ctrlKey || event.metaKey || event.altKey))) return;
  const key = NAMES[event.key] ?? /^Digit(.)/.exec(event.code)?.[1] ?? event.key.toUpperCase();
  const button = [...get("commands").children].find((child) => child.dataset.key === key);
  const isForSlider = ARROWS.includes(key) && event.target.matches("input");
  if (event.key === "Escape") {
    document.activeElement.blur();
  } else if (button) {
    if (down && (!event.repeat || (button.id === "step" && !waiting.length))) button.click();
  } else if (!(down && isForSlider) && setup.keys.some((binding) => binding.keys.includes(key))) {
    event.preventDefault();
    if (!event.repeat && !(down && view.dream.ended)) press([key], down);
  }
}

socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  state.busy = false;
  if (message.error) state.fault = message.error;
  if (message.setup) {
    setup = message.setup;
    build();
    ask({ do: "look" });
  }
  if (message.view) {
    view = message.view;
    showView();
    advance();
  }
  showControls();
};
socket.onclose = () => {
  state.fault ||= "Reverie has stopped. Run reverie play again, and open the address that it prints.";
  showControls();
};

for (const [id, command] of Object.entries(commands)) {
  get(id).onclick = () => (command(), showControls());
}
get("temperature").oninput = ({ target }) => {
  get("temperature-value").value = target.valueAsNumber.toFixed(2);
  if (!state.running) ask({ do: "look" });
};
get("speed").oninput = ({ target }) => (get("speed-value").value = `${2 ** target.valueAsNumber}×`);
get("dream").onload = ({ target }) =>
  get("pictures").classList.toggle("strips", target.naturalWidth > 2 * target.naturalHeight);
addEventListener("keydown", onKey);
addEventListener("keyup", onKey);
addEventListener("blur", () => (held.clear(), showControls()));
for (const type of ["pointerup", "touchend"]) {
  addEventListener(type, () => document.activeElement.blur()); // the arrows are the game's again
}
for (const type of ["focusin", "focusout"]) addEventListener(type, () => setTimeout(showControls));
document.addEventListener("visibilitychange", advance);
