// Polls the server: merges changes into the open page, and clears the page when its session ends.
import { queryAll, showToast } from "./dom.js";
import { flushDrafts } from "./drafts.js";

const POLL_INTERVAL_MS = 4000;
const POLL_TIMEOUT_MS = 15000;
const READING_DELAY_MS = 2000;
const MAX_KEPT_TASKS = 100;

const container = document.querySelector("[data-live]");
const { formToken, idleSeconds } = document.body.dataset;
// Ids of rows that have left the page. The next poll asks whether their patients died.
const removedIds = new Set();

const isInUse = (row) =>
  row.querySelector(":popover-open, textarea:focus, select:focus") ||
  queryAll("textarea, select", row).some((field) => field.value);

// Replaces `oldElement` with `newElement`, and moves focus to the replacement if `oldElement` had it.
function replaceElement(oldElement, newElement) {
  const listFocusable = (root) => [root, ...queryAll("a, button", root)];
  const index = listFocusable(oldElement).indexOf(document.activeElement);
  oldElement.replaceWith(newElement);
  // After a change, the button at the same index may do something else; so focus goes to the row.
  if (index >= 0) (newElement.matches(".task") ? newElement : listFocusable(newElement)[index])?.focus({ preventScroll: true });
}

// Replaces the `oldNodes` that differ from `newNodes`. If the lengths differ, removes all and calls `insert(newNodes)`.
function patchSiblings(oldNodes, newNodes, insert) {
  if (oldNodes.length !== newNodes.length) {
    for (const node of oldNodes) node.remove();
    return insert(newNodes);
  }
  oldNodes.forEach((node, index) => node.isEqualNode(newNodes[index]) || node.replaceWith(newNodes[index]));
}

// Updates everything but the textarea and its ancestors, which keeps the text, the caret and an open popover.
function patchAroundTextarea(oldElement, newElement) {
  if (oldElement.matches("label")) return;
  const [oldNodes, newNodes] = [[...oldElement.children], [...newElement.children]];
  const [oldIndex, newIndex] = [oldNodes, newNodes].map((nodes) =>
    nodes.findIndex((node) => node.querySelector("textarea")),
  );
  const ancestor = oldNodes[oldIndex];
  patchSiblings(oldNodes.slice(0, oldIndex), newNodes.slice(0, newIndex), (nodes) => ancestor.before(...nodes));
  patchSiblings(oldNodes.slice(oldIndex + 1), newNodes.slice(newIndex + 1), (nodes) => ancestor.after(...nodes));
  patchAroundTextarea(ancestor, newNodes[newIndex]);
}

// Updates a task row whose form is in use to match `newElement`, keeping the typed note and focus.
function patchRowInUse(row, newElement) {
  const hadFocus = row.contains(document.activeElement);
  // Until the change has been on screen for READING_DELAY_MS, the form sends the old version and is rejected.
  for (const name of ["version", "seen"]) {
    const selector = `input[name="${name}"]`;
    const newValue = newElement.querySelector(selector).value;
    newElement.querySelector(selector).value = row.querySelector(selector).value;
    setTimeout(() => (row.querySelector(selector).value = newValue), READING_DELAY_MS);
  }
  if (row.dataset.version !== newElement.dataset.version) row.classList.add("changed");
  row.classList.toggle("overdue", newElement.classList.contains("overdue"));
  Object.assign(row.dataset, newElement.dataset);
  patchAroundTextarea(row, newElement);
  if (hadFocus && !row.contains(document.activeElement)) row.querySelector("textarea").focus();
}

// Adds a dismissible alert that the patient `name` has died.
function announceDeath(name) {
  const notice = Object.assign(document.createElement("p"), { className: "notice problem row", role: "alert" });
  const dismiss = Object.assign(document.createElement("button"), { textContent: "Dismiss" });
  dismiss.addEventListener("click", () => notice.remove());
  notice.append(`${name} has died, and has been taken off this list.`, dismiss);
  document.getElementById("alerts").append(notice);
}

// Merges the polled document `page` into the open page, and returns the number of task rows added.
// `requestedIds` are the task ids that the request sent as `keep`.
function mergePage(page, requestedIds) {
  for (const newElement of queryAll("[data-refresh]", page)) {
    const oldElement = document.getElementById(newElement.id);
    if (!oldElement.isEqualNode(newElement)) replaceElement(oldElement, newElement);
  }
  const newRows = [...page.getElementById(container.id).children];
  const newIds = new Set(newRows.map((row) => row.id));
  for (const oldElement of [...container.children]) {
    if (newIds.has(oldElement.id) || (isInUse(oldElement) && !requestedIds.includes(oldElement.id))) continue;
    oldElement.remove();
    removedIds.add(oldElement.id);
  }
  let previous = null;
  let addedCount = 0;
  for (const newElement of newRows) {
    let row = document.getElementById(newElement.id);
    if ("kept" in newElement.dataset && !(row && isInUse(row))) {
      row?.remove();
      if (newElement.dataset.dead) announceDeath(newElement.dataset.dead);
      continue;
    }
    if (!row) {
      row = newElement;
      row.classList.add("new");
      addedCount += 1;
    } else if (row.dataset.state !== newElement.dataset.state) {
      if (!isInUse(row)) {
        replaceElement(row, newElement);
        row = newElement;
      } else if (newElement.querySelector("textarea")) patchRowInUse(row, newElement);
    }
    const next = previous ? previous.nextElementSibling : container.firstElementChild;
    // Moving a row would close its form and drop its focus.
    const isPinned = container.contains(row) && (isInUse(row) || row.contains(document.activeElement));
    if (next !== row && !isPinned) container.insertBefore(row, next);
    previous = row;
  }
  return addedCount;
}

let etag = container?.dataset.tag ?? "";
let lastSuccessTime = Date.now();
let isPolling = false;
let isCleared = false;

// Replaces all patient data with the signed-out notice. The "Sign out" button remains for the next user.
function clearPage() {
  if (isCleared) return;
  isCleared = true;
  flushDrafts();
  const notice = document.getElementById("signed-out").content;
  notice.querySelector("a").href = location.pathname + location.search;
  document.getElementById("main").replaceChildren(notice);
  for (const element of queryAll(".top nav, .top form span")) element.remove();
}

// Requests the page's current content and merges it. Throws on a network error or an unexpected status.
async function fetchUpdate() {
  // A hidden tab checks only its session, so that the audit trail records nothing as viewed.
  const isLive = container && !document.hidden;
  const url = new URL(isLive ? container.dataset.live : "/auth/session", location);
  const inUseIds = isLive ? [...container.children].filter(isInUse).map((row) => row.id) : [];
  const requestedIds = isLive ? [...inUseIds, ...removedIds].slice(0, MAX_KEPT_TASKS) : [];
  for (const id of requestedIds) url.searchParams.append("keep", id);
  const response = await fetch(url, {
    headers: { "If-None-Match": etag, "Afterward-Form-Token": formToken },
    signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
  });
  if (isCleared || response.status === 401) return clearPage();
  // The record was erased, or the user's roles no longer cover it.
  if (isLive && [403, 404].includes(response.status)) return location.reload();
  if (response.status !== 304 && !response.ok) throw new Error(response.statusText);
  lastSuccessTime = Date.now();
  document.getElementById("stale").hidden = true;
  for (const id of requestedIds) removedIds.delete(id);
  if (response.status !== 200) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isCleared) return;
  const addedCount = mergePage(page, requestedIds);
  etag = response.headers.get("ETag");
  if (addedCount) showToast(addedCount === 1 ? "1 new task on this page" : `${addedCount} new tasks on this page`);
  if (removedIds.size) setTimeout(pollServer);
}

// Runs one update. On failure, shows the stale notice, or clears the page once the idle timeout has passed.
async function pollServer() {
  if (isPolling || isCleared) return;
  isPolling = true;
  try {
    await fetchUpdate();
    flushDrafts();
  } catch {
    if (Date.now() - lastSuccessTime > 1000 * idleSeconds) clearPage();
    else if (!isCleared) document.getElementById("stale").hidden = false;
  } finally {
    isPolling = false;
  }
}

// Browsers throttle timers in background tabs, so each page that loads makes the others check their session.
const channel = new BroadcastChannel("afterward-session");
channel.postMessage(formToken ?? null);
if (formToken !== undefined) {
  channel.addEventListener("message", (event) => event.data === formToken || pollServer());
  setInterval(pollServer, POLL_INTERVAL_MS);
  document.addEventListener("visibilitychange", pollServer);
  addEventListener("pageshow", (event) => event.persisted && pollServer());
}
