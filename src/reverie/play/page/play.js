// The page keeps the time: it asks for a step when one is due and the last has been answered.

import { Plots, short } from "./plots.js";

const NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", " ": "Space" };
const get = (id) => document.getElementById(id);
const socket = new WebSocket(`ws://${location.host}/socket`);

const held = new Set();
const tapped = new Set(); // since the last step, so that a short tap is not lost
const waiting = [];
const state = { running: false, begun: false, agent: false, busy: false, due: 0, fault: "" };
let setup, view, plots, timer;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function ask(request) {
  const last = waiting.at(-1);
  if (request.do !== "step" && last?.do === request.do && last.index === request.index) waiting.pop();
  waiting.push(request);
  advance();
}

function advance() {
  clearTimeout(timer);
  if (state.busy || socket.readyState !== WebSocket.OPEN) return;
  if (!waiting.length && state.running && !view.ended && !document.hidden) {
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
  const keys = [...held, ...tapped];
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

function press(keys, down) {
  for (const key of keys) down ? (held.add(key), tapped.add(key)) : held.delete(key);
  if (down && !state.begun) run(true);
  if (!state.running && plots) ask({ do: "look" });
  showControls();
}

function build() {
  document.title = `${setup.agent} | Reverie`;
  get("agent").textContent = setup.agent;
  get("env").textContent = setup.env;
  for (const binding of setup.keys) {
    const caps = binding.keys.map((key) => make("kbd", {}, key));
    binding.button = make("button", { tabIndex: -1 }, ...caps, " ", binding.label);
    binding.button.onpointerdown = (event) => {
      binding.button.setPointerCapture(event.pointerId);
      press(binding.keys, true);
    };
    binding.button.onlostpointercapture = () => press(binding.keys, false);
    get("keys").append(binding.button);
  }
  setup.sliders.forEach((slider, index) => {
    const [min, max, step] = slider.range;
    slider.input = make("input", { type: "range", min, max, step });
    slider.input.oninput = () => {
      run(false);
      ask({ do: "latent", index, value: slider.input.valueAsNumber });
    };
    get("sliders").append(make("label", {}, slider.name, slider.input));
  });
  if (setup.plots.length) plots = new Plots(get("plots"), setup.plots);
  get("plots-panel").hidden = !plots;
  if (setup.unplotted) get("unplotted").textContent = `${setup.unplotted} more numbers are not shown.`;
}

function showPicture(name, source, isOver, exists) {
  if (source) get(name).src = source;
  get(`${name}-panel`).hidden = !(exists && get(name).src);
  get(`${name}-panel`).classList.toggle("over", Boolean(isOver));
}

function showView() {
  const { real } = view;
  const [reward, ending, score] = view.figures;
  showPicture("dream", view.dream.image, view.ended, true);
  showPicture("seen", real?.image, real?.ended, real);
  showPicture("game", real?.game, real?.ended, real);
  get("pictures").classList.toggle("numbers", !view.dream.image);
  get("steps").textContent = view.steps;
  get("reward").textContent = short(reward);
  get("ending").textContent = `${(100 * ending).toFixed(1)}%`;
  get("score").textContent = short(score);
  get("action").textContent = view.action.map(short).join(", ") || "none";
  get("real-figure").hidden = get("real-legend").hidden = !real;
  if (real) get("real-score").textContent = short(real.score) + (real.ended ? " (over)" : "");
  get("return").disabled = !real || real.ended;
  get("absence").textContent = real ? "" : `The real game is not running. ${view.absence}`;
  if (!waiting.length) setup.sliders.forEach((slider, at) => (slider.input.value = view.latents[at]));
  plots?.show(view);
  get("main").hidden = false;
}

function status() {
  if (state.fault) return state.fault;
  if (!view) return "Starting…";
  const back = get("return").disabled ? "" : ", or B to go back to the real game";
  if (view.ended) return `The dream has ended. Press R to restart${back}.`;
  if (!state.begun) return "Press one of the game's keys to begin, or T to let the agent play.";
  const who = state.agent ? "The agent plays" : "You play";
  return state.running ? `${who} inside the model.` : `Paused. ${who}.`;
}

function showControls() {
  const text = status();
  if (get("status").textContent !== text) get("status").textContent = text;
  get("status").classList.toggle("alert", Boolean(state.fault || view?.ended));
  get("pause").lastChild.textContent = state.running ? "Pause" : "Play";
  get("takeover").lastChild.textContent = state.agent ? "You take over" : "Agent takes over";
  get("takeover").classList.toggle("on", state.agent);
  for (const { keys, button } of setup?.keys ?? []) {
    button.classList.toggle("on", keys.every((key) => held.has(key)));
  }
}

function onKey(event) {
  const down = event.type === "keydown";
  if (!view || (down && (event.ctrlKey || event.metaKey || event.altKey))) return;
  const key = NAMES[event.key] ?? /^Digit(.)/.exec(event.code)?.[1] ?? event.key.toUpperCase();
  const button = [...document.querySelectorAll("[data-key]")].find((own) => own.dataset.key === key);
  const isForControl = event.key in NAMES && event.target.matches("input, button");
  if (button) {
    if (down && (!event.repeat || (button.id === "step" && !waiting.length))) button.click();
  } else if (!(down && isForControl) && setup.keys.some((own) => own.keys.includes(key))) {
    event.preventDefault();
    if (!event.repeat) press([key], down);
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
addEventListener("pointerup", () => document.activeElement.blur()); // the arrows are the game's again
document.addEventListener("visibilitychange", advance);
