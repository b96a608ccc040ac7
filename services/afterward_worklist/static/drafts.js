// Autosaves each note as a draft on the server, so that navigation or a session timeout does not lose it.
import { queryAll } from "./dom.js";

const DEBOUNCE_MS = 400;
const SAVE_TIMEOUT_MS = 5000;
const DOUBLE_SUBMIT_MS = 2000;
const savedValues = new WeakMap();
let debounceTimer;
let lastSubmission = null;
let flushedForm = null;
let saveQueue = Promise.resolve();

const isUnsaved = (field) => field.value !== (savedValues.get(field) ?? field.defaultValue);

// Posts the value of the textarea `field` as a draft, unless that value is already saved.
async function saveDraft(field) {
  if (!isUnsaved(field)) return;
  const value = field.value;
  try {
    // `form.action` would be the buttons named "action".
    const response = await fetch(`${field.form.getAttribute("action")}/draft`, {
      method: "POST",
      body: new URLSearchParams(new FormData(field.form)),
      keepalive: true,
      signal: AbortSignal.timeout(SAVE_TIMEOUT_MS),
    });
    // An expired session's draft is stored, although the response status is 401.
    if (response.ok || response.status === 401) savedValues.set(field, value);
  } catch {
    // The field stays unsaved: the next poll retries, and leaving the page warns.
  }
}

// Saves all unsaved drafts. Calls run in sequence, so that an older value cannot overwrite a newer one.
export function flushDrafts() {
  clearTimeout(debounceTimer);
  const fields = queryAll("textarea").filter((field) => field.form !== lastSubmission?.form);
  saveQueue = saveQueue.then(() => Promise.all(fields.map(saveDraft)));
  return saveQueue;
}

const hasUnsavedDrafts = (exceptForm) => queryAll("textarea").some((field) => field.form !== exceptForm && isUnsaved(field));

document.addEventListener("input", (event) => {
  if (!event.target.matches("textarea")) return;
  lastSubmission = null;
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(flushDrafts, DEBOUNCE_MS);
});
document.addEventListener("visibilitychange", flushDrafts);

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || !hasUnsavedDrafts()) return;
  event.preventDefault();
  await flushDrafts();
  location.assign(link.href);
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  // A double click must not submit twice: the second request would get a version conflict with the first.
  if (lastSubmission?.form === form && event.timeStamp - lastSubmission.time < DOUBLE_SUBMIT_MS) return event.preventDefault();
  if (flushedForm !== form && hasUnsavedDrafts(form)) {
    event.preventDefault();
    await flushDrafts();
    flushedForm = form;
    return form.requestSubmit(event.submitter);
  }
  clearTimeout(debounceTimer);
  lastSubmission = { form, time: event.timeStamp };
});
addEventListener("beforeunload", (event) => {
  if (hasUnsavedDrafts(lastSubmission?.form)) event.preventDefault();
});
