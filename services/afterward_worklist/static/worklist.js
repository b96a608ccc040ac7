// Keyboard shortcuts and focus. Every page works without scripts.
import { queryAll } from "./dom.js";
import "./live.js";

// Remove `token` from the address bar, and `done` so that a reload does not repeat the confirmation.
const currentUrl = new URL(location);
const isAfterAction = currentUrl.searchParams.has("done");
if (currentUrl.searchParams.has("token") || isAfterAction) {
  currentUrl.searchParams.delete("token");
  currentUrl.searchParams.delete("done");
  history.replaceState(null, "", currentUrl);
}

// Replace the URL of a rejected POST, so that a reload does not resubmit the form.
const rejectedFormNotice = document.querySelector("[data-address]");
if (rejectedFormNotice) history.replaceState(null, "", rejectedFormNotice.dataset.address);

// Saves the index of each submitted row. If that task has left the queue, focuses the row now at that index.
function restoreRowFocus(list) {
  if (isAfterAction && !document.getElementById(currentUrl.hash.slice(1))) {
    const rows = queryAll(".task", list);
    rows[Math.min(sessionStorage.getItem("rowIndex"), rows.length - 1)]?.focus();
  }
  list.addEventListener("submit", (event) => {
    sessionStorage.setItem("rowIndex", queryAll(".task", list).indexOf(event.target.closest(".task")));
  });
}

const list = document.getElementById("tasks");
if (list) restoreRowFocus(list);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !list) return;
  if (event.target.matches("input, textarea, select") || document.querySelector(":popover-open")) return;
  const rows = queryAll(".task", list);
  const row = event.target.closest(".task");
  const step = { j: 1, k: -1 }[event.key];
  if (step) rows[row ? rows.indexOf(row) + step : 0]?.focus();
  else if (event.key === "/") document.getElementById("search")?.focus();
  else if (event.repeat) return;
  else if (event.key === "u") document.querySelector('[data-key="u"]')?.click();
  else if (["c", "r", "o"].includes(event.key)) row?.querySelector(`[data-key="${event.key}"]`)?.click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-print]")) print();
  // The panel can open under the pointer, so a double click on "Record" would close the task unread.
  if (event.detail > 1 && event.target.closest(".panel button")) event.preventDefault();
});

// Typing in a task's form goes into its note, so that the next space does not press the focused button.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !/^\S$/u.test(event.key)) return;
  if (event.target.matches(":popover-open :is(a, button), #patient-tasks form button")) {
    event.target.closest("form").querySelector("textarea").focus();
  }
});

// Typing continues a restored draft at its end.
for (const field of queryAll("textarea")) field.setSelectionRange(field.value.length, field.value.length);
