"use strict";

// What users write goes in as textContent, so it is never taken for markup.
function show(list, text) {
  const item = document.createElement("li");
  item.textContent = text;
  document.getElementById(list).append(item);
}

// Returns the form's button.
function onSubmit(id, send) {
  const form = document.getElementById(id);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send(form.elements.text.value);
    form.reset();
  });
  return form.querySelector("button");
}

const shown = new Set();

function showNote(note) {
  if (!shown.has(note.id)) show("notes", note.text);
  shown.add(note.id);
}

const add = onSubmit("new-note", (text) =>
  fetch("notes", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ text }),
  }),
);

// The list is fetched once the events flow, so that no note falls between the two.
const events = new EventSource("events");
events.addEventListener("note", (event) => showNote(JSON.parse(event.data)));
events.onerror = () => (add.disabled = true);
events.onopen = async () => {
  (await (await fetch("notes")).json()).forEach(showNote);
  add.disabled = false;
};

let socket;
const say = onSubmit("say", (text) => socket.send(text));

function joinChat() {
  socket = new WebSocket(new URL("chat", location).href.replace("http", "ws"));
  socket.onopen = () => (say.disabled = false);
  socket.onmessage = (event) => {
    const { from, text } = JSON.parse(event.data);
    show("chat", `${from}: ${text}`);
  };
  socket.onclose = () => {
    say.disabled = true;
    setTimeout(joinChat, 1000);
  };
}
joinChat();
